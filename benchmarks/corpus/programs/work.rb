# Garbage, exceptions and fibers. Judging adds compaction, continuations, signals, stack overflow and the JIT.
require 'json'
require 'zlib'
JUDGING = ARGV[0] == 'judge'

def tree(depth) = depth.zero? ? [] : [tree(depth - 1), "node #{depth}", tree(depth - 1)]
def fail_at(depth) = depth.zero? ? raise(ArgumentError, 'bottom') : [depth].each { fail_at(depth - 1) }
def endless(n) = [n].map { endless(n + 1) }

5.times { |i| puts Zlib.crc32(JSON.generate(tree(JUDGING ? 11 + i % 2 : 10))) }
begin
  fail_at(JUDGING ? 4 : 2)
rescue ArgumentError => e
  puts e.backtrace
ensure
  puts 'ensured'
end
fibers = Array.new(50) { |i| Fiber.new { 200.times { |n| Fiber.yield((n * i).to_s.sum) } } }
p Array.new(200) { fibers.sum(&:resume) }.sum
p Array.new(3) { |i| Thread.new { (1..30_000).map { _1 * i }.sort_by { -_1 }.first } }.map(&:value)
exit unless JUDGING

$VERBOSE = nil
require 'continuation'
GC.compact
turns = 0
again = callcc { _1 }
again.call(again) if (turns += 1) < 100
p turns, catch(:out) { [1, 2].cycle { throw :out, _1 if _1 == 2 } }
[-> { endless(0) }, -> { Fiber.new { endless(0) }.resume }].each do |overflow|
  overflow.call
rescue SystemStackError => e
  p e.class
end
signals = Queue.new
trap('USR1') { signals << :signal }
Process.kill('USR1', Process.pid)
p signals.pop, (3**5000).digits.sum, Marshal.load(Marshal.dump(tree(3))), 'abracadabra'.gsub(/(?<=a)(\w)\g<1>?/, &:upcase)
p (1..).lazy.select(&:even?).zip('a'..'e').first(3), Process.wait2(fork { exit! 3 })[1].exitstatus
events = Hash.new(0)
TracePoint.new(:call, :c_call, :line) { events[_1.event] += 1 }.enable { tree(5) }
p events
