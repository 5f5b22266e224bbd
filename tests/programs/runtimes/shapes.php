<?php

// php shapes.php SHAPE: repeats one shape of stack. After a warm-up the process is called `steady`.
namespace Shop;

function spin(int $count = 200000): int
{
    for ($total = $index = 0; $index < $count; $index++) {
        $total += $index % 7; // the loop
    }
    return $total;
}

class Cart
{
    public static function build(): int
    {
        return (new self())->middle() + 1;
    }

    public function middle(): int
    {
        return spin() + 1; // the call
    }

    public function price(int $item): int
    {
        return spin() + $item;
    }
}

function outer(): int
{
    return Cart::build() + 1;
}
function native(): int
{
    return strlen(hash('sha256', str_repeat('x', 1 << 18)));
}
function callback(): array
{
    return array_map([new Cart(), 'price'], [1, 2, 3]);
}
function anonymous(): int
{
    $worker = new class {
        public function work(): int
        {
            return spin() + 1;
        }
    };
    return $worker->work() + 1;
}

function produce()
{
    for ($index = 0; $index < 10; $index++) {
        yield spin();
    }
}
function relay()
{
    yield from produce();
}
function pass()
{
    yield from relay();
}
function generators(): void
{
    foreach (pass() as $_) {
        ;
    }
}

function fibers(): void
{
    $fiber = new \Fiber(function () {
        for ($index = 0; $index < 10; $index++) {
            \Fiber::suspend(outer());
        }
    });
    for ($fiber->start(); !$fiber->isTerminated(); $fiber->resume());
}

function recurse(int $depth): int
{
    return $depth == 0 ? spin(500000) : recurse($depth - 1) + 1;
}
function deep(): int
{
    return recurse(900) + 1;
}
function größe(): int
{
    return spin() + 1;
}
function sleeps(): void
{
    usleep(20000);
    spin();
}
function patterns(): int
{
    return preg_match_all('/(\w+)\s+\1x/', str_repeat('alpha beta gamma ', 10000));
}

function odd(): int
{
    return spin() + 1;
}
function even(): int
{
    return spin() + 1;
}

function repeat(string $shape, float $seconds): void
{
    for ($end = microtime(true) + $seconds; microtime(true) < $end;) {
        ("Shop\\$shape")();
    }
}

// A server calls the functions itself.
if (PHP_SAPI == 'cli') {
    repeat($argv[1], (float) (getenv('SECONDS_OF_WARM_UP') ?: 0.5));
    file_put_contents('/proc/self/comm', 'steady');
    repeat($argv[1], (float) (getenv('SECONDS_OF_RUN') ?: 0.7));
    file_put_contents('/proc/self/comm', 'ending');
}
