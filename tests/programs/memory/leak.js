// Leaks 200 MiB in one function, while another allocates and frees ten times as much. It needs --expose-gc.
const MIB = 1 << 20;
const kept = [];

function leak() {
  for (let i = 0; i < 4; i++) kept.push(Buffer.allocUnsafeSlow(MIB / 4).fill(1));
}

function churn() {
  return Buffer.allocUnsafeSlow(40 * MIB).fill(1).length;
}

for (let step = 0; step < 200; step++) {
  leak();
  if (step % 4 === 0) churn();
  if (step % 16 === 15) globalThis.gc();
}
globalThis.gc();
// Buffers are freed on another thread.
setTimeout(() => process.exit(0), 300);
