// A replacement for the RP2040's boot ROM, which rp2040js does not include.
//
// It provides the function tables of section 2.8.3 of the datasheet. Each entry is the code
// `bkpt; bx lr`, and the breakpoint calls a routine in this file. A routine takes the core's
// registers and the chip, and returns its approximate duration in clock cycles.
const CYCLES_PER_MS = 125000;
const SECTOR_BYTES = 4096;
const PAGE_BYTES = 256;
const ERASE_CYCLES_PER_SECTOR = 45 * CYCLES_PER_MS; // typical for the Pico's W25Q16
const PROGRAM_CYCLES_PER_PAGE = 0.4 * CYCLES_PER_MS;
const FLOAT_CYCLES = 100;
const CALL_CYCLES = 20;
const LOOKUP_CYCLES = 50;

const ROM_BYTES = 16384;
const MAGIC_ADDRESS = 0x10;
const MAGIC_AND_VERSION_3 = 0x0301754d;
const LOOKUP_POINTER_ADDRESS = 0x18;
const FLOAT_TABLE_ADDRESS = 0x200;
const DOUBLE_TABLE_ADDRESS = 0x300;
const STUBS_ADDRESS = 0x800;
const BREAKPOINT_AND_RETURN = 0x4770be00;
const THUMB_BIT = 1;

const image = new DataView(new ArrayBuffer(ROM_BYTES));
const routineByAddress = new Map();
const scratch = new DataView(new ArrayBuffer(8));

// Write a stub that calls `routine`, and return its function pointer.
function addRoutine(routine) {
  const address = STUBS_ADDRESS + 4 * routineByAddress.size;
  image.setUint32(address, BREAKPOINT_AND_RETURN, true);
  routineByAddress.set(address + 2, routine); // The program counter after the breakpoint.
  return address | THUMB_BIT;
}

function loadRegisterPair(registers, index) {
  scratch.setUint32(0, registers[index + 1]);
  scratch.setUint32(4, registers[index]);
  return scratch;
}

function storeRegisterPair(registers) {
  registers[1] = scratch.getUint32(0);
  registers[0] = scratch.getUint32(4);
}

// The calling convention of a type: its size in registers, how to read an argument that starts at
// register `index`, and how to write a result.
const FLOAT = {
  wordCount: 1,
  read(registers, index) {
    scratch.setUint32(0, registers[index]);
    return scratch.getFloat32(0);
  },
  write(registers, value) {
    scratch.setFloat32(0, value);
    registers[0] = scratch.getUint32(0);
  },
};
const DOUBLE = {
  wordCount: 2,
  read(registers, index) {
    return loadRegisterPair(registers, index).getFloat64(0);
  },
  write(registers, value) {
    scratch.setFloat64(0, value);
    storeRegisterPair(registers);
  },
};

// Return the calling convention of an integer type. A result is rounded down and saturates.
function createIntegerType(wordCount, isSigned) {
  const bitCount = 32 * wordCount;
  const range = 1n << BigInt(bitCount);
  const min = isSigned ? -range / 2n : 0n;
  const max = min + range - 1n;
  return {
    wordCount,
    read(registers) {
      const bits =
        wordCount > 1 ? loadRegisterPair(registers, 0).getBigUint64(0) : BigInt(registers[0]);
      return Number(isSigned ? BigInt.asIntN(bitCount, bits) : bits);
    },
    write(registers, value) {
      let result = min; // also for NaN
      if (value >= max) result = max;
      else if (value > min) result = BigInt(Math.floor(value));
      scratch.setBigInt64(0, result);
      if (wordCount > 1) storeRegisterPair(registers);
      else registers[0] = scratch.getUint32(4);
    },
  };
}

// Write the function table for `floatType` at `address`, in the datasheet's order.
function writeFloatTable(address, floatType, otherFloatType) {
  const wrapOperation = (operation) => (registers) => {
    const left = floatType.read(registers, 0);
    const right = floatType.read(registers, floatType.wordCount);
    floatType.write(registers, operation(left, right));
  };
  // A fixed-point conversion has the number of fraction bits as its second argument.
  const convertToInteger = (integerType, isFixedPoint) => (registers) => {
    const fractionBits = isFixedPoint ? registers[floatType.wordCount] | 0 : 0;
    integerType.write(registers, floatType.read(registers, 0) * 2 ** fractionBits);
  };
  const convertFromInteger = (integerType, isFixedPoint) => (registers) => {
    const fractionBits = isFixedPoint ? registers[integerType.wordCount] | 0 : 0;
    floatType.write(registers, integerType.read(registers) / 2 ** fractionBits);
  };
  const listConversions = (wordCount, convert) => {
    const signed = createIntegerType(wordCount, true);
    const unsigned = createIntegerType(wordCount, false);
    return [
      convert(signed, false),
      convert(signed, true),
      convert(unsigned, false),
      convert(unsigned, true),
    ];
  };
  const unsupported = () => {
    throw Error('the program called a ROM floating-point routine that is not emulated');
  };
  const routines = [
    wrapOperation((left, right) => left + right),
    wrapOperation((left, right) => left - right),
    wrapOperation((left, right) => left * right),
    wrapOperation((left, right) => left / right),
    unsupported,
    unsupported,
    wrapOperation(Math.sqrt),
    ...listConversions(1, convertToInteger),
    ...listConversions(1, convertFromInteger),
    wrapOperation(Math.cos),
    wrapOperation(Math.sin),
    wrapOperation(Math.tan),
    unsupported,
    wrapOperation(Math.exp),
    wrapOperation(Math.log),
    unsupported,
    wrapOperation(Math.atan2),
    ...listConversions(2, convertFromInteger),
    ...listConversions(2, convertToInteger),
    (registers) => otherFloatType.write(registers, floatType.read(registers, 0)),
  ];
  routines.forEach((routine, index) => {
    const pointer = addRoutine((registers) => {
      routine(registers);
      return FLOAT_CYCLES;
    });
    image.setUint32(address + 4 * index, pointer, true);
  });
  image.setUint8(address - 2, routines.length);
}

function copyMemory([destination, source, length], chip) {
  for (let i = 0; i < length; i++) {
    chip.core.writeUint8(destination + i, chip.readUint8(source + i));
  }
  const isAligned = ((destination ^ source) & 3) === 0;
  return CALL_CYCLES + (isAligned ? length : 6 * length);
}

function fillMemory([destination, value, length], chip) {
  for (let i = 0; i < length; i++) chip.core.writeUint8(destination + i, value & 0xff);
  return CALL_CYCLES + (length >> 1);
}

function eraseFlash([offset, length], chip) {
  chip.flash.fill(0xff, offset, offset + length);
  chip.onFlashWrite();
  return (length / SECTOR_BYTES) * ERASE_CYCLES_PER_SECTOR;
}

function programFlash([offset, source, length], chip) {
  for (let i = 0; i < length; i++) chip.flash[offset + i] &= chip.readUint8(source + i);
  chip.onFlashWrite();
  return (length / PAGE_BYTES) * PROGRAM_CYCLES_PER_PAGE;
}

const wrapBitOperation = (operation) => (registers) => {
  registers[0] = operation(registers[0]);
  return CALL_CYCLES;
};
const listBits = (word) => [...word.toString(2).padStart(32, '0')];
const countTrailingZeros = (word) => (word ? 31 - Math.clz32(word & -word) : 32);
const countSetBits = (word) => listBits(word).filter((bit) => bit === '1').length;
const reverseBits = (word) => parseInt(listBits(word).reverse().join(''), 2);
const doNothing = () => CALL_CYCLES;

// The keys are the datasheet's two-letter lookup codes.
const ROUTINE_BY_CODE = {
  MC: copyMemory,
  C4: copyMemory,
  MS: fillMemory,
  S4: fillMemory,
  RE: eraseFlash,
  RP: programFlash,
  IF: doNothing, // connect_internal_flash
  EX: doNothing, // flash_exit_xip
  FC: doNothing, // flash_flush_cache
  CX: doNothing, // flash_enter_cmd_xip
  L3: wrapBitOperation(Math.clz32),
  T3: wrapBitOperation(countTrailingZeros),
  P3: wrapBitOperation(countSetBits),
  R3: wrapBitOperation(reverseBits),
};
const addressByCode = { SF: FLOAT_TABLE_ADDRESS, SD: DOUBLE_TABLE_ADDRESS };

function lookUpCode(registers) {
  const code = String.fromCharCode(registers[1] & 0xff, registers[1] >> 8);
  registers[0] = addressByCode[code] ?? 0;
  return LOOKUP_CYCLES;
}

writeFloatTable(FLOAT_TABLE_ADDRESS, FLOAT, DOUBLE);
writeFloatTable(DOUBLE_TABLE_ADDRESS, DOUBLE, FLOAT);
for (const [code, routine] of Object.entries(ROUTINE_BY_CODE)) {
  addressByCode[code] = addRoutine(routine);
}
image.setUint32(MAGIC_ADDRESS, MAGIC_AND_VERSION_3, true);
image.setUint16(LOOKUP_POINTER_ADDRESS, addRoutine(lookUpCode), true);

exports.image = new Uint32Array(image.buffer);

// Run the routine whose breakpoint stopped the core, and return its duration in cycles.
exports.callRoutine = (chip) => {
  const routine = routineByAddress.get(chip.core.PC);
  if (!routine) {
    throw Error(`the core stopped at 0x${chip.core.PC.toString(16)} after a hard fault or a panic`);
  }
  return routine(chip.core.registers, chip);
};
