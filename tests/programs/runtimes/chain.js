// steady > outer > middle > hot, after a warm-up that gets all of them compiled.

function hot() {
  let total = 0;
  for (let i = 0; i < 20000; i++) total += i % 7;
  return total;
}

function middle() {
  return hot() + 1;
}

function outer() {
  return middle() + 1;
}

function run(seconds) {
  const end = process.cpuUsage().user + seconds * 1e6;
  while (process.cpuUsage().user < end) for (let i = 0; i < 100; i++) outer();
}

run(0.5);
process.title = "steady";
run(1.5);
process.title = "leaving";
