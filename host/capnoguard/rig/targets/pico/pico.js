// A Raspberry Pi Pico on rp2040js, whose clock advances only on request.
//
// Usage: node pico.js FLASH_FILE WIRING_JSON
// Each input line is a JSON request, and gets one JSON line in reply. See `Chip` and `StepResult`
// in chip.py for the fields.
const fs = require('fs');
const readline = require('readline');
const { ConsoleLogger, LogLevel, RP2040 } = require('rp2040js');
const peripherals = require('./peripherals');
const rom = require('./rom');

const NANOS_PER_MS = 1e6;
// Booting from this vector table skips the second-stage loader, which only configures the flash.
const VECTOR_TABLE_ADDRESS = 0x10000100;
const WATCHDOG_PERIPHERAL = 0x40058;
const WATCHDOG_LOAD = 0x04;
const WATCHDOG_SCRATCH0 = 0x0c;
const WATCHDOG_SCRATCH1 = 0x10;
const RESET_BY_POWER = 0;
const RESET_BY_WATCHDOG = 1;
// What the core has done since it woke. Each value is the reply field for its longest duration.
const IDLE_WORK = 'max_idle_work_ms';
const LOOP_CYCLE = 'max_cycle_ms';
const FLASH_WRITE = 'max_flash_write_ms';

const [flashFile, wiringJson] = process.argv.slice(2);
// The state that is shared with the peripherals, and that persists across resets.
const rig = {
  wiring: JSON.parse(wiringJson),
  request: null,
  reply: null,
  outputs: {},
  consoleQueue: [],
  sensorQueue: [],
  getTimeMs,
};
let chip;
let peripheralUpdaters;
let pendingResetReason;
let bootNanos = 0; // The time of the last reset, which restarts the chip's own clock.
let romBusyUntilNanos;
let wakeNanos;
let activity;

function getTimeMs() {
  return (bootNanos + chip.clock.nanos) / NANOS_PER_MS;
}

// Replace the chip with a new one that has the same flash contents.
function resetChip(reason) {
  const flash = chip ? chip.flash : fs.readFileSync(flashFile);
  if (chip) bootNanos += chip.clock.nanos;
  chip = new RP2040();
  chip.logger = new ConsoleLogger(LogLevel.Error, false);
  chip.loadBootrom(rom.image);
  chip.flash.set(flash);
  chip.core.instructionCount = 0;
  chip.core.VTOR = VECTOR_TABLE_ADDRESS;
  chip.core.reset();
  installCoreHooks();
  installWatchdogHooks(reason);

  pendingResetReason = null;
  romBusyUntilNanos = 0;
  wakeNanos = 0;
  activity = IDLE_WORK;
  rig.consoleQueue.length = 0;
  rig.reply.boot_count++;
  peripheralUpdaters = peripherals.map((connect) => connect(chip, rig));
}

// Make `executeInstructions` return when a timer is scheduled or a ROM routine is called.
function installCoreHooks() {
  const { clock } = chip;
  const linkAlarm = clock.linkAlarm.bind(clock);
  chip.shouldYield = false;
  clock.linkAlarm = (...args) => {
    chip.shouldYield = true;
    return linkAlarm(...args);
  };
  chip.onBreak = () => {
    const cycleCount = rom.callRoutine(chip);
    romBusyUntilNanos = clock.nanos + (cycleCount * 1e9) / chip.clkSys;
    chip.shouldYield = true;
  };
  chip.onFlashWrite = () => {
    activity = FLASH_WRITE;
  };
}

// Record watchdog feeds and timeouts. A program that measures itself reads the instruction count
// from SCRATCH0, and reports a value by writing SCRATCH1.
function installWatchdogHooks(resetReason) {
  const { core } = chip;
  const watchdog = chip.peripherals[WATCHDOG_PERIPHERAL];
  const readRegister = watchdog.readUint32.bind(watchdog);
  const writeRegister = watchdog.writeUint32.bind(watchdog);
  watchdog.reason = resetReason;
  watchdog.onWatchdogTrigger = () => {
    pendingResetReason = watchdog.reason;
    chip.shouldYield = true;
    watchdog.alarm.enable = false; // Otherwise it fires repeatedly.
  };
  watchdog.readUint32 = (offset) =>
    offset === WATCHDOG_SCRATCH0 ? core.instructionCount % 2 ** 30 : readRegister(offset);
  watchdog.writeUint32 = (offset, value) => {
    if (offset === WATCHDOG_LOAD) {
      rig.reply.watchdog_fed_ms = getTimeMs();
      if (activity !== FLASH_WRITE) activity = LOOP_CYCLE;
    }
    if (offset === WATCHDOG_SCRATCH1) rig.reply.scratch_value = value;
    writeRegister(offset, value);
  };
}

// The inner loop: execute until `limitNanos`, until the core sleeps, or until a hook interrupts.
function executeInstructions(limitNanos, singleStep) {
  const { core, clock } = chip;
  const cycleNanos = 1e9 / chip.clkSys;
  do {
    const cycleCount = core.executeInstruction();
    core.instructionCount++;
    clock.nanosCounter += cycleCount * cycleNanos;
  } while (clock.nanosCounter < limitNanos && !(singleStep || core.waiting || chip.shouldYield));
  chip.shouldYield = false;
  clock.tick(0);
}

// Run until `endNanos` on the chip's clock, or a reset. If `isStalled`, only interrupts are served.
function runUntil(endNanos, isStalled) {
  const { core, clock } = chip;
  const { reply } = rig;
  const initialInstructionCount = core.instructionCount;
  while (clock.nanos < endNanos && pendingResetReason === null) {
    const startNanos = clock.nanos;
    const limitNanos = Math.min(endNanos, clock.nextAlarm?.nanos ?? endNanos);
    if (isStalled && core.interruptsUpdated && core.checkForInterrupts()) core.waiting = false;
    // A stall cannot begin in an interrupt handler (IPSR) or while interrupts are masked (PM).
    const isSleeping = core.waiting || (isStalled && !core.IPSR && !core.PM);
    if (startNanos < romBusyUntilNanos) {
      clock.tick(Math.min(romBusyUntilNanos, endNanos) - startNanos);
    } else if (isSleeping) {
      const awakeMs = (startNanos - wakeNanos) / NANOS_PER_MS;
      reply[activity] = Math.max(reply[activity], awakeMs);
      clock.tick(limitNanos - startNanos);
      wakeNanos = clock.nanos;
      activity = IDLE_WORK;
      continue;
    } else {
      executeInstructions(limitNanos, isStalled);
    }
    reply.busy_ms += (clock.nanos - startNanos) / NANOS_PER_MS;
  }
  reply.instruction_count += core.instructionCount - initialInstructionCount;
}

// Run for `durationMs`, across any watchdog resets. A reset ends a stall.
function advanceClock(durationMs, isStalled) {
  const endNanos = bootNanos + (chip.clock.nanos + Math.round(durationMs * NANOS_PER_MS));
  while (bootNanos + chip.clock.nanos < endNanos) {
    peripheralUpdaters.forEach((update) => update());
    runUntil(endNanos - bootNanos, isStalled);
    if (pendingResetReason !== null) {
      resetChip(pendingResetReason);
      isStalled = false;
    }
  }
}

function handleRequest(request) {
  const reply = {
    console: [],
    sensor: [],
    screen: [],
    output_changes: [],
    boot_count: 0,
    usb_connected: false,
    watchdog_fed_ms: null,
    scratch_value: null,
    busy_ms: 0,
    [FLASH_WRITE]: 0,
    [LOOP_CYCLE]: 0,
    [IDLE_WORK]: 0,
    instruction_count: 0,
  };
  rig.request = request;
  rig.reply = reply;
  if (request.crash) {
    resetChip(RESET_BY_WATCHDOG);
  } else if (request.power_cycle || !chip) {
    resetChip(RESET_BY_POWER);
  }
  for (const byte of Buffer.from(request.console, 'hex')) rig.consoleQueue.push(byte);
  for (const byte of Buffer.from(request.sensor, 'hex')) rig.sensorQueue.push(byte);
  advanceClock(request.stalled_ms, true);
  advanceClock(request.until_ms - getTimeMs(), false);
  if (request.save) {
    fs.writeFileSync(flashFile, chip.flash.subarray(0, fs.statSync(flashFile).size));
  }
  return {
    ...reply,
    console: Buffer.from(reply.console).toString('hex'),
    sensor: Buffer.from(reply.sensor).toString('hex'),
  };
}

readline.createInterface({ input: process.stdin }).on('line', (line) => {
  const reply = handleRequest(JSON.parse(line));
  process.stdout.write(JSON.stringify(reply) + '\n');
});
