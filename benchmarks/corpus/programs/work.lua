-- Traces, garbage, errors and coroutines. Judging adds the FFI, callbacks, hooks and stack overflow.
local judging = arg[1] == "judge"
local function tree(depth) return depth == 0 and {} or { tree(depth - 1), tree(depth - 1), "node " .. depth } end
local function size(node) return node[1] and 1 + size(node[1]) + size(node[2]) or 1 end
local function fail_at(depth)
  if depth == 0 then error("bottom") end
  string.gsub("x", ".", function() fail_at(depth - 1) end)
end

for round = 1, 10 do print(size(tree(judging and 12 + round % 3 or 12))) end
local sum = 0
for i = 1, 3e6 do sum = sum + (i % 7 == 0 and math.floor(i / 3) or bit.bxor(i, 5)) end
for i = 1, 2000 do sum = sum + #select(2, pcall(error, "failure " .. i)) end
for value in coroutine.wrap(function() for i = 1, 1e5 do coroutine.yield(i) end end) do sum = sum + value end
print(sum, xpcall(fail_at, debug.traceback, judging and 3 or 1))
if not judging then return end

local ffi = require("ffi")
ffi.cdef("void qsort(void *, size_t, size_t, int (*)(const int *, const int *)); int snprintf(char *, size_t, const char *, ...);")
local numbers, text = ffi.new("int[1000]"), ffi.new("char[40]")
for i = 0, 999 do numbers[i] = i * 7919 % 1000 end
ffi.C.qsort(numbers, 1000, 4, function(a, b) return b[0] - a[0] end)
ffi.C.snprintf(text, 40, "%d %.2f", ffi.cast("int", numbers[0]), 2.5)
print(ffi.string(text), 3ULL ^ 30, pcall(ffi.C.qsort, numbers, 9, 4, function() error("through C") end))
local function endless() return 1 + endless() end
print(pcall(endless))
print(coroutine.resume(coroutine.create(function() pcall(coroutine.yield, "across pcall") end)))
local finalized, lines = 0, 0
for _ = 1, 1000 do ffi.gc(ffi.new("int[1]"), function() finalized = finalized + 1 end) end
collectgarbage()
collectgarbage()
jit.off()
jit.flush()
debug.sethook(function() lines = lines + 1 end, "l")
tree(4)
debug.sethook()
print(finalized > 900, lines, loadstring(string.dump(function() return ("%q"):format("a\nb") end))())
