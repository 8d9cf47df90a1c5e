-- Bytes and bits: LZW there and back, a checksum, base 64 and wrapped lines.
local syllables, parts, state = {"ka", "lo", "mi", "ren", "tu ", "sha ", "en", "o, "}, {}, 1
for i = 1, 9000 do
  state = state ~ state << 13
  state = state ~ state >> 7
  parts[i] = syllables[(state & 7) + 1]
end
local text = table.concat(parts)

local function compress(input)
  local codes, count, out, prefix = {}, 256, {}, ""
  for byte = 0, 255 do codes[string.char(byte)] = byte end
  for letter in input:gmatch(".") do
    if codes[prefix .. letter] then
      prefix = prefix .. letter
    else
      out[#out + 1], codes[prefix .. letter] = codes[prefix], count
      count, prefix = count + 1, letter
    end
  end
  out[#out + 1] = codes[prefix]
  return out
end
local function expand(codes)
  local words, count, out = {}, 256, {string.char(codes[1])}
  for byte = 0, 255 do words[byte] = string.char(byte) end
  for i = 2, #codes do
    local last = out[i - 1]
    out[i] = words[codes[i]] or last .. last:sub(1, 1)
    words[count], count = last .. out[i]:sub(1, 1), count + 1
  end
  return table.concat(out)
end
local codes = compress(text)
assert(expand(codes) == text)

local crc = 0xffffffff
for i = 1, #text // 2 do
  crc = crc ~ text:byte(i)
  for _ = 1, 8 do crc = crc >> 1 ~ 0xedb88320 & -(crc & 1) end
end

local encoded = text:gsub("...", function(three)
  local a, b, c = three:byte(1, 3)
  local bits = a << 16 | b << 8 | c
  return string.char(48 + (bits >> 18), 48 + (bits >> 12 & 63), 48 + (bits >> 6 & 63), 48 + (bits & 63))
end)

local lines, line = 0, ""
for word in text:gmatch("[^ ]+") do
  if #line + #word > 60 then lines, line = lines + 1, "" end
  line = line .. " " .. word:reverse()
end
print(#codes, crc, encoded:sub(-20), lines)
