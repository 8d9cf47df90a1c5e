<?php
// Cyclic garbage, exceptions, generators and fibers. Judging adds errors, sorting callbacks and a time limit.
$judging = $argv[1] === 'judge';

class Node {
    public static $destroyed = 0;
    public $next;
    function __construct(public string $label) { $this->next = $this; }
    function __destruct() { self::$destroyed++; }
}
function failAt(int $depth) { return $depth ? array_map('failAt', [$depth - 1]) : throw new LogicException('bottom'); }
function squares(int $count) { for ($i = 0; $i < $count; $i++) yield $i => $i * $i; }

for ($i = 0; $i < ($judging ? 150000 : 100000); $i++) new Node("node $i");
gc_collect_cycles();
echo Node::$destroyed, ' ', array_sum(iterator_to_array(squares(50000))), "\n";
try { failAt($judging ? 4 : 2); } catch (LogicException $e) { echo $e->getTraceAsString(), "\n"; } finally { echo "finally\n"; }
$sum = 0;
for ($i = 0; $i < 200; $i++) {
    $fiber = new Fiber(function ($n) { while (true) $n = Fiber::suspend(crc32("$n") % 1000); });
    for ($n = $fiber->start($i), $turn = 0; $turn < 100; $turn++) $sum += $n = $fiber->resume($n);
}
echo $sum, "\n";
if (!$judging) exit;

try { $fiber->throw(new Exception('into the fiber')); } catch (Exception $e) { echo $e->getMessage(), "\n"; }
try { intdiv(1, 0); } catch (Error $e) { echo get_class($e), "\n"; }
set_error_handler(fn($level, $text) => debug_print_backtrace());
echo $undefined;
$words = preg_split('/\W+/', file_get_contents(__FILE__));
usort($words, fn($a, $b) => strlen($b) <=> strlen($a) ?: strcmp($a, $b));
echo hash('sha256', serialize($words)), json_encode(unserialize(serialize(array_slice($words, 0, 5)))), "\n";
pcntl_async_signals(true);
pcntl_signal(SIGALRM, fn() => throw new Exception('alarm'));
pcntl_alarm(1);
try { while (true); } catch (Exception $e) { echo $e->getMessage(), "\n"; }
// Running out of memory leaves the interpreter by longjmp.
register_shutdown_function(function () { echo substr(error_get_last()['message'], 0, 19), "\n"; exit(0); });
function endless() { endless(); }
ini_set('memory_limit', '64M');
ini_set('log_errors', '0');
ini_set('display_errors', '0');
endless();
