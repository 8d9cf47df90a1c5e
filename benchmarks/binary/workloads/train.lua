-- Trees, sorting, text, closures, objects and coroutines.
local function tree(depth) return depth == 0 and {} or {tree(depth - 1), tree(depth - 1)} end
local function size(node) return node[1] and 1 + size(node[1]) + size(node[2]) or 1 end
local total = 0
for _ = 1, 20 do total = total + size(tree(13)) end

local seed, numbers = 7, {}
for i = 1, 100000 do seed = (seed * 1103515245 + 12345) % 2147483648; numbers[i] = seed >> 8 end
table.sort(numbers, function(a, b) return a > b end)

local words, counts = {}, {}
for i = 1, 60000 do words[#words + 1] = string.format("w%x", numbers[i] % 5003) .. (i % 7 == 0 and "." or "") end
local text = table.concat(words, " ")
for word in text:gmatch("%w+") do counts[word] = (counts[word] or 0) + 1 end
for word, count in pairs(counts) do total = total + #word:upper() * count end
total = total + #text:gsub("(%d)(%a)", "%2%1")

local Vector = {}
Vector.__index = Vector
Vector.__add = function(a, b) return setmetatable({x = a.x + b.x, y = a.y + b.y}, Vector) end
function Vector:length() return math.sqrt(self.x * self.x + self.y * self.y) end
local position, step = setmetatable({x = 0, y = 0}, Vector), setmetatable({x = 0.5, y = -0.25}, Vector)
for _ = 1, 400000 do position = position + step; if position:length() > 100 then position.x, position.y = 0, 1 / 3 end end

local primes = coroutine.wrap(function()
  local crossed = {}
  for n = 2, 700000 do
    if not crossed[n] then coroutine.yield(n); for m = n * n, 700000, n do crossed[m] = true end end
  end
end)
for prime in primes do total = total + prime % 10 end
for i, n in ipairs(numbers) do if not pcall(function() assert(n & 7 ~= 0) end) then total = total - i // 1000 end end
print(total, position:length(), numbers[500])
