# perl shapes.pl SHAPE: repeats one shape of stack. After a warm-up the process is called `steady`.
use strict;
use warnings;
use feature 'unicode_eval';
use Config;
use if $Config{useithreads}, 'threads';
use Digest::MD5 ();
use List::Util ();
use Time::HiRes ();

sub spin {
    my $total = 0;
    $total += $_ % 7 for 1 .. 20_000;    # the loop
    return $total;
}

sub Shop::Cart::middle {
    return spin() + 1;    # the call
}

sub outer { return eval { Shop::Cart->middle } + 1 }
my $data = 'x' x (1 << 20);
sub native { return length Digest::MD5::md5($data) }
sub by_cost { spin(); return $a <=> $b }
sub sorted { return join ',', sort by_cost 3, 1, 2 }
sub callback { return List::Util::first(sub { !spin() }, 1 .. 5) }
sub Guard::DESTROY { return spin() + 1 }
sub destructors { my $guard = bless [], 'Guard'; undef $guard; return }
sub worker { outer() for 1 .. 300; return }
sub in_threads { return threads->create(\&worker)->join }
no warnings 'recursion';
sub recurse { return $_[0] ? recurse($_[0] - 1) + 1 : List::Util::sum(map { spin() } 1 .. 20) }
sub deep { return recurse(900) + 1 }
## no critic (ProhibitStringyEval)
eval qq{#line 1 "shapes.pl"\nsub gr\N{U+f6}\N{U+df}e { return spin() + 1 } 1} or die $@;
sub sleeps { Time::HiRes::sleep(0.02); return spin() }

sub odd { return spin() + 1 }
sub even { return spin() + 1 }

# Each sub is freed at once, and the next gets its memory.
my $made = 1000;
sub churn {
    my ($name, $callee) = ('made_' . ++$made, $made % 2 ? 'odd' : 'even');
    eval "sub $name { $callee() for 1 .. 4 } $name(); 1" or die $@;
    delete $::{$name};
    return;
}

sub repeat {
    my ($shape, $end) = (main->can($ARGV[0] eq 'threads' ? 'in_threads' : $ARGV[0]), Time::HiRes::time() + $_[0]);
    $shape->() while Time::HiRes::time() < $end;
    return;
}

sub rename_to { open my $comm, '>', '/proc/self/comm' or die $!; print $comm @_; return close $comm }

utf8::decode($ARGV[0]);
repeat($ENV{SECONDS_OF_WARM_UP} // 0.5);
rename_to('steady');
repeat($ENV{SECONDS_OF_RUN} // 0.7);
rename_to('ending');
