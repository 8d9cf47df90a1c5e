-- A spreadsheet of formulas, comma-separated text, packed records, templates and an event queue.
local sheet = setmetatable({}, {__index = function(_, name) return function() return #name end end})
local function cell(column, row) return string.char(64 + column) .. row end
local function sum(...)
  local total = 0
  for i = 1, select("#", ...) do total = total + select(i, ...) end
  return total
end
local check = 0
for round = 1, 12 do
  local known = {}
  local function value(name)
    if known[name] == nil then known[name] = sheet[name]() end
    return known[name]
  end
  for row = 1, 120 do
    for column = 1, 20 do
      local left, above = cell(column - 1, row), cell(column, row - 1)
      sheet[cell(column, row)] = function() return sum(value(left), value(above) * 0.5, round) % 1000 end
    end
  end
  local lines = {}
  for row = 1, 120 do
    local fields = {}
    for column = 1, 20 do fields[column] = ("%.2f"):format(value(cell(column, row))) end
    lines[row] = table.concat(fields, ",")
  end
  for _, line in ipairs(lines) do
    local at = 1
    repeat
      local comma = line:find(",", at, true)
      local number = math.floor(tonumber(line:sub(at, (comma or 0) - 1)))
      check = check + string.unpack("<i4", string.pack("<i4", -number)) // 3
      at = comma and comma + 1
    until not at
  end
end

local people = {}
for i = 1, 9000 do people[i] = {name = "Name" .. i * 7919 % 10007, due = i * 31 % 365, paid = i % 3 == 0} end
table.sort(people, function(a, b) if a.due ~= b.due then return a.due < b.due end return a.name < b.name end)
for _, person in ipairs(people) do
  check = check + #("Dear ${name}, day ${due} is near."):gsub("%${(%w+)}", person):lower()
end

local queue, handled = {}, 0
for tick = 1, 150000 do
  table.insert(queue, {tick, people[tick % #people + 1]})
  if #queue > 8 then
    local when, person = table.unpack(table.remove(queue, 1))
    if not person.paid and when >= person.due then handled = handled + math.max(1, when & 3) end
  end
end
print(check, handled)
