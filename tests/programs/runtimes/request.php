<?php

// Each request defines a function of its own, which is freed when it ends. The next gets its memory.
require __DIR__ . '/shapes.php';

$number = (int) $_GET['number'];
eval("function made_$number() { return Shop\\" . ($number % 2 ? 'odd' : 'even') . '() + Shop\outer(); }');
for ($index = 0; $index < 2; $index++) {
    ("made_$number")();
}
echo "done\n";
