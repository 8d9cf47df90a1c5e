-- Floating point: bodies that attract each other, a Fourier transform and heat in a plate.
local bodies = {}
for i = 1, 8 do
  bodies[i] = {x = i * math.cos(i), y = i * math.sin(i), vx = -math.sin(i) / 3, vy = math.cos(i) / 3, mass = 1 / i}
end
for _ = 1, 700 do
  for i, a in ipairs(bodies) do
    for j = i + 1, #bodies do
      local b = bodies[j]
      local dx, dy = a.x - b.x, a.y - b.y
      local square = dx * dx + dy * dy + 0.1
      local pull = 0.01 / (square * math.sqrt(square))
      a.vx, a.vy = a.vx - dx * b.mass * pull, a.vy - dy * b.mass * pull
      b.vx, b.vy = b.vx + dx * a.mass * pull, b.vy + dy * a.mass * pull
    end
    a.x, a.y = a.x + a.vx * 0.01, a.y + a.vy * 0.01
  end
end

local function transform(samples, first, step, count)
  if count == 1 then return {samples[first]}, {0.0} end
  local half = count // 2
  local re, im = transform(samples, first, step * 2, half)
  local odd_re, odd_im = transform(samples, first + step, step * 2, half)
  for k = 1, half do
    local angle = -2 * math.pi * (k - 1) / count
    local cos, sin = math.cos(angle), math.sin(angle)
    local x, y = cos * odd_re[k] - sin * odd_im[k], cos * odd_im[k] + sin * odd_re[k]
    re[k], im[k], re[k + half], im[k + half] = re[k] + x, im[k] + y, re[k] - x, im[k] - y
  end
  return re, im
end
local samples = {}
for i = 1, 2048 do samples[i] = i * i % 17 / 17 end
local spectrum = transform(samples, 1, 1, #samples)

local plate = {}
for y = 1, 40 do
  plate[y] = {}
  for x = 1, 40 do plate[y][x] = y == 1 and 100.0 or 0.0 end
end
for _ = 1, 50 do
  for y = 2, 39 do
    local above, row, below = plate[y - 1], plate[y], plate[y + 1]
    for x = 2, 39 do row[x] = (above[x] + below[x] + row[x - 1] + row[x + 1]) / 4 end
  end
end
print(bodies[1].x, spectrum[121], plate[8][20])
