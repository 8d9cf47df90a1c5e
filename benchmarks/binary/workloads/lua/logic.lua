-- Symbols and small objects: derivatives of formulas, a balanced tree that is never changed, and a parser of closures.
local function node(op, a, b)
  if op == "*" and (a == 0 or b == 0) then return 0 end
  if a == (op == "*" and 1 or 0) then return b end
  return {op = op, a, b}
end
local function derive(term)
  if type(term) ~= "table" then return term == "x" and 1 or 0 end
  local a, b = term[1], term[2]
  if term.op == "+" then return node("+", derive(a), derive(b)) end
  return node("+", node("*", derive(a), b), node("*", a, derive(b)))
end
local function show(term)
  return type(term) == "table" and "(" .. show(term[1]) .. term.op .. show(term[2]) .. ")" or tostring(term)
end
local formula = "x"
for i = 1, 9 do formula = node("*", formula, node("+", "x", i)) end
local text = show(derive(derive(derive(formula))))

local function token(pattern, meaning)
  return function(at)
    local _, last = text:find(pattern, at)
    if last then return last + 1, meaning(text:sub(at, last)) end
  end
end
local function either(first, second)
  return function(at)
    local after, value = first(at)
    if after then return after, value end
    return second(at)
  end
end
local term
term = either(either(token("^%d+", tonumber), token("^x", function() return 2 end)), function(at)
  local middle, a = term(at + 1)
  local after, b = term(middle + 1)
  return after + 1, text:byte(middle) == 43 and a + b or a * b
end)

local function height(tree) return tree and tree.height or 0 end
local function join(left, key, right)
  return {left = left, key = key, right = right, height = 1 + math.max(height(left), height(right))}
end
local function insert(tree, key)
  if not tree then return join(nil, key, nil) end
  local left, right = tree.left, tree.right
  if key < tree.key then left = insert(left, key) else right = insert(right, key) end
  if height(left) > height(right) + 1 then return join(left.left, left.key, join(left.right, tree.key, right)) end
  if height(right) > height(left) + 1 then return join(join(left, tree.key, right.left), right.key, right.right) end
  return join(left, tree.key, right)
end
local tree
for i = 1, 1300 do tree = insert(tree, i * 7919 % 10007) end
print(#text, select(2, term(1)), tree.height, tree.key)
