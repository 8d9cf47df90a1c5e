-- A serializer and its parser, a heap, edit distance, a grid and a queens search.
local function encode(value, out)
  if type(value) ~= "table" then out[#out + 1] = tostring(value) return end
  out[#out + 1] = "["
  for _, item in ipairs(value) do encode(item, out); out[#out + 1] = "," end
  out[#out + 1] = "]"
end
local function decode(text, at)
  if text:sub(at, at) ~= "[" then local digits = text:match("^%d+", at) return tonumber(digits), at + #digits end
  local list = {}
  at = at + 1
  while text:byte(at) ~= 93 do list[#list + 1], at = decode(text, at); at = at + 1 end
  return list, at + 1
end
local function nest(depth, n)
  if depth == 0 then return n end
  local list = {}
  for i = 1, 4 do table.insert(list, nest(depth - 1, n * 3 + i)) end
  return list
end
local check = 0
for round = 1, 14 do local out = {}; encode(nest(7, round), out); check = check + select(2, decode(table.concat(out), 1)) end

local Heap = {}
Heap.__index = Heap
function Heap:push(item)
  local i = #self + 1
  while i > 1 and self[i // 2].cost > item.cost do self[i] = self[i // 2]; i = i // 2 end
  self[i] = item
end
function Heap:pop()
  local top, last, i = self[1], table.remove(self), 1
  while 2 * i <= #self do
    local child = 2 * i
    if self[child + 1] and self[child + 1].cost < self[child].cost then child = child + 1 end
    if self[child].cost >= last.cost then break end
    self[i], i = self[child], child
  end
  if #self > 0 then self[i] = last end
  return top
end
local heap, seen = setmetatable({}, Heap), {}
heap:push{x = 1, y = 1, cost = 0}
while #heap > 0 do
  local at = heap:pop()
  local key = at.x .. ":" .. at.y
  if not seen[key] and at.x <= 260 and at.y <= 260 then
    seen[key], check = true, check + at.cost % 3
    heap:push{x = at.x + 1, y = at.y, cost = at.cost + (at.x ~ at.y) % 9}
    heap:push{x = at.x, y = at.y + 1, cost = at.cost + at.x * at.y % 7}
  end
end

local one, other, row = ("kitten sitting "):rep(80), ("smitten knitting"):rep(80), {}
for j = 0, #other do row[j] = j end
for i = 1, #one do
  local corner = row[0]
  row[0] = i
  for j = 1, #other do corner, row[j] = row[j], math.min(row[j] + 1, row[j - 1] + 1, corner + (one:byte(i) == other:byte(j) and 0 or 1)) end
end

local function queens(n, columns, placed)
  if placed == n then return 1 end
  local found = 0
  for column = 1, n do
    local free = true
    for r = 1, placed do if columns[r] == column or math.abs(columns[r] - column) == placed + 1 - r then free = false break end end
    if free then columns[placed + 1] = column; found = found + queens(n, columns, placed + 1) end
  end
  return found
end
local x, sum = 0.1, 0.0
for _ = 1, 3000000 do x = 3.9 * x * (1 - x); if x < 0.5 then sum = sum + x / 2 end end
print(check, row[#other], queens(9, {}, 0), sum)
