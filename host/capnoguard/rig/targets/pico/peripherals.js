// The hardware connected to the chip: a USB host, the sensor's UART, the screen's I2C bus and GPIO.
//
// After each reset, pico.js calls every `connect*` function with the chip and the shared `rig`
// state. Each returns a function that applies the current request before the chip runs.
const { GPIOPinState, USBCDC } = require('rp2040js');

const NANOS_PER_MS = 1e6;
const NANOS_PER_S = 1e9;
const GPIO_FUNCTION_UART = 2;
const GPIO_FUNCTION_I2C = 3;

const USB_SOF_RD = 0x48;
const USB_SIE_STATUS = 0x50;
const USB_BUFFER_CONTROL = 0x80;
const USB_STATUS_SUSPENDED = 1 << 4;
const USB_STATUS_RESUME = 1 << 11;
const USB_FRAME_NUMBER_MASK = 0x7ff;
const USB_POLL_NANOS = NANOS_PER_MS / 8;
const USB_SUSPEND_DELAY_NANOS = 3 * NANOS_PER_MS;

const UART_TX_INTERRUPT = 1 << 5;
const UART_INTERRUPT_LEVEL_BYTES = 4;
const UART_BITS_PER_BYTE = 10;
const UART_BAUD_TOLERANCE = 0.02;

const I2C_IC_ENABLE = 0x6c;
const I2C_BITS_PER_BYTE = 9;
const SCREEN_ADDRESS = 0x3c;

const TONE_TIMEOUT_NANOS = 3 * NANOS_PER_MS;

function connectUsbHost(chip, rig) {
  const { usbCtrl: usb, clock } = chip;
  const cdc = new USBCDC(usb);
  const readRegister = usb.readUint32.bind(usb);
  const writeRegister = usb.writeUint32.bind(usb);
  const updateBuffer = usb.DPRAMUpdated.bind(usb);
  let isConnected = false;
  let isEnumerationPending = false;
  let pendingPacket = null;
  let suspendNanos = null; // The time at which the host suspended, or null while it is awake.

  function raiseStatus(bit) {
    usb.sieStatus |= bit;
    usb.sieStatusUpdated();
  }

  function sendConsoleInput() {
    if (!isConnected || suspendNanos !== null) return;
    const bytes = rig.consoleQueue.splice(0, cdc.txFIFO.size - cdc.txFIFO.itemCount);
    if (!bytes.length) return;
    const lastByte = bytes.pop();
    bytes.forEach((byte) => cdc.txFIFO.push(byte));
    cdc.sendSerialByte(lastByte); // This also starts the transfer.
  }

  const suspendTimer = clock.createAlarm(() => {
    if (isConnected) raiseStatus(USB_STATUS_SUSPENDED);
  });
  // rp2040js would deliver a packet immediately. A real host polls for it, unless it is stalled.
  const pollTimer = clock.createAlarm(() => {
    if (pendingPacket && !rig.request.host_stalled && suspendNanos === null) {
      updateBuffer(...pendingPacket);
      pendingPacket = null;
    }
  });

  usb.readUint32 = (offset) => {
    if (offset !== USB_SOF_RD) return readRegister(offset);
    return Math.floor((suspendNanos ?? clock.nanos) / NANOS_PER_MS) & USB_FRAME_NUMBER_MASK;
  };
  usb.writeUint32 = (offset, value) => {
    // rp2040js does not implement write-to-clear for this bit.
    if (offset === USB_SIE_STATUS) usb.sieStatus &= ~(usb.rawWriteValue & USB_STATUS_SUSPENDED);
    writeRegister(offset, value);
  };
  usb.DPRAMUpdated = (offset, value) => {
    if (offset === USB_BUFFER_CONTROL + 8 * cdc.inEndpoint) {
      pendingPacket = [offset, value];
      pollTimer.schedule(USB_POLL_NANOS);
    } else {
      updateBuffer(offset, value);
    }
  };
  // A suspended host enumerates the device only after it resumes.
  usb.onUSBEnabled = () => {
    isEnumerationPending = suspendNanos !== null;
    if (!isEnumerationPending) usb.resetDevice();
  };
  cdc.onDeviceConnected = () => {
    isConnected = true;
    rig.reply.usb_connected = true;
    sendConsoleInput();
  };
  cdc.onSerialData = (packet) => {
    rig.reply.console.push(...packet);
    sendConsoleInput();
  };

  return () => {
    if (rig.request.usb_suspend && suspendNanos === null) {
      suspendNanos = clock.nanos;
      suspendTimer.schedule(USB_SUSPEND_DELAY_NANOS);
    }
    if (!rig.request.usb_suspend && suspendNanos !== null) {
      suspendNanos = null;
      suspendTimer.cancel();
      if (isConnected) raiseStatus(USB_STATUS_RESUME);
      if (isEnumerationPending) usb.onUSBEnabled();
    }
    pollTimer.schedule(USB_POLL_NANOS);
    sendConsoleInput();
    rig.reply.usb_connected = isConnected;
  };
}

function connectSensor(chip, rig) {
  const { SENSOR_UART, SENSOR_TX_PIN, SENSOR_RX_PIN } = rig.wiring;
  const uart = chip.uart[SENSOR_UART];
  let bytesInTransit = [];

  function isConfigured(pin) {
    const baudError = Math.abs(uart.baudRate / rig.request.baud - 1);
    return chip.gpio[pin].functionSelect === GPIO_FUNCTION_UART && baudError < UART_BAUD_TOLERANCE;
  }

  function transmitNextBytes() {
    bytesInTransit = rig.sensorQueue.splice(0, UART_INTERRUPT_LEVEL_BYTES);
    const bitCount = bytesInTransit.length * UART_BITS_PER_BYTE;
    if (bitCount) receiveTimer.schedule((bitCount * NANOS_PER_S) / rig.request.baud);
  }

  const receiveTimer = chip.clock.createAlarm(() => {
    // If the receive FIFO is full, the bytes are lost.
    if (isConfigured(SENSOR_RX_PIN)) bytesInTransit.forEach((byte) => uart.feedByte(byte));
    transmitNextBytes();
  });

  // rp2040js asserts the transmit interrupt permanently. Make it edge-triggered.
  uart.checkInterrupts = () =>
    chip.setInterrupt(uart.irq, Boolean(uart.interruptStatus & uart.interruptMask));
  uart.onByte = (byte) => {
    if (isConfigured(SENSOR_TX_PIN)) rig.reply.sensor.push(byte);
    uart.interruptStatus |= UART_TX_INTERRUPT;
    uart.checkInterrupts();
  };

  return () => {
    if (!bytesInTransit.length) transmitNextBytes();
  };
}

function connectScreen(chip, rig) {
  const { SCREEN_I2C, SCREEN_SDA_PIN, SCREEN_SCL_PIN } = rig.wiring;
  const bus = chip.i2c[SCREEN_I2C];
  if (!bus) return () => {};
  const writeRegister = bus.writeUint32.bind(bus);
  let transaction = null;
  let pendingCallback = null;

  const byteTimer = chip.clock.createAlarm(() => {
    if (rig.request.screen_stuck) return;
    const callback = pendingCallback;
    pendingCallback = null;
    callback?.();
  });

  function scheduleAfterByte(callback) {
    const cyclesPerBit = bus.sclLowPeriod + bus.sclHighPeriod;
    pendingCallback = callback;
    byteTimer.schedule((I2C_BITS_PER_BYTE * NANOS_PER_S * cyclesPerBit) / chip.clkSys);
  }

  function isConnected() {
    const isI2cPin = (pin) => chip.gpio[pin].functionSelect === GPIO_FUNCTION_I2C;
    return !rig.request.screen_unplugged && isI2cPin(SCREEN_SDA_PIN) && isI2cPin(SCREEN_SCL_PIN);
  }

  bus.onConnect = (address) =>
    scheduleAfterByte(() => {
      transaction = [];
      bus.completeConnect(isConnected() && address === SCREEN_ADDRESS);
    });
  bus.onWriteByte = (byte) =>
    scheduleAfterByte(() => {
      transaction.push(byte);
      bus.completeWrite(isConnected());
    });
  bus.onStop = () => {
    if (transaction?.length && isConnected()) {
      rig.reply.screen.push(Buffer.from(transaction).toString('hex'));
    }
    transaction = null;
    bus.completeStop();
  };
  // Disabling the controller, as the SDK does before each transfer, aborts a stuck transfer.
  bus.writeUint32 = (offset, value) => {
    writeRegister(offset, value);
    if (offset === I2C_IC_ENABLE && !(value & 1) && pendingCallback) {
      pendingCallback = null;
      transaction = null;
      bus.state = 0;
      bus.busy = false;
    }
  };

  return () => {
    if (pendingCallback) byteTimer.schedule(0);
  };
}

function connectGpio(chip, rig) {
  const getPin = (name) => chip.gpio[rig.wiring[`${name.toUpperCase()}_PIN`]];

  function recordOutput(name, isOn) {
    if (rig.outputs[name] === isOn) return;
    rig.outputs[name] = isOn;
    rig.reply.output_changes.push([rig.getTimeMs(), name, isOn]);
  }

  for (const name of ['red', 'yellow', 'cyan', 'heartbeat']) {
    recordOutput(name, false);
    getPin(name)?.addListener((state) => recordOutput(name, state === GPIOPinState.High));
  }

  // The sounder is on only while its pin oscillates. A constant level is silent.
  const toneTimer = chip.clock.createAlarm(() => recordOutput('sounder', false));
  recordOutput('sounder', false);
  getPin('sounder').addListener((state) => {
    if (state !== GPIOPinState.High) return;
    recordOutput('sounder', true);
    toneTimer.schedule(TONE_TIMEOUT_NANOS);
  });

  // rp2040js does not apply a pull-up to an input, so the level is computed here.
  const buttonNames = ['button', 'entry_button'].filter(getPin);
  function updateButtons() {
    for (const name of buttonNames) {
      const pin = getPin(name);
      const level = pin.pullupEnabled && !rig.request[name];
      if (level !== pin.rawInputValue) pin.setInputValue(level);
    }
  }
  for (const name of buttonNames) getPin(name).addListener(updateButtons);
  return updateButtons;
}

module.exports = [connectUsbHost, connectSensor, connectScreen, connectGpio];
