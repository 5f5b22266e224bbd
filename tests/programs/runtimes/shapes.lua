-- lua shapes.lua SHAPE: repeats one shape of stack. After a warm-up the process is called `steady`.
local shapes = {}

local function spin()
  local total = 0
  for index = 1, 200000 do total = total + index % 7 end -- the loop
  return total
end

local Cart = {}

function Cart:middle()
  return spin() + #self -- the call
end

function price(cart) return cart:middle() + 1 end

-- Its callees are a local variable, a global one, a method and an upvalue.
function shapes.outer()
  local function checkout(...) return price(Cart, ...) + 1 end
  return checkout(1, 2) + 1
end

local text = ("alpha beta gamma "):rep(20000)
function shapes.native() return (text:find("%w+ %w+ delta")) end

local function by_cost(first, second) return spin() > 0 and first < second end
function shapes.callback() table.sort({3, 1, 2}, by_cost) end

function shapes.protected() return select(2, pcall(function() return spin() + 1 end)) + 1 end

local function produce() coroutine.yield(spin()) end

function shapes.coroutines()
  local resume = coroutine.wrap(function() for _ = 1, 10 do produce() end end)
  for _ = 1, 10 do resume() end
end

local unused = false
function shapes.conditional() return (spin or unused)() + 1 end

local function recurse(depth) return (depth == 0 and spin() + spin() + spin() + spin() or recurse(depth - 1)) + 1 end
function shapes.deep() return recurse(150) + 1 end

function shapes.sleeps()
  local pipe = io.popen("sleep 0.02")
  pipe:read("*a")
  pipe:close()
end

function _G.odd() return spin() + 1 end
function _G.even() return spin() + 1 end

-- Each chunk has the same name and size, is freed before long, and a later one gets its memory.
local made = 1000
function shapes.churn()
  made = made + 1
  local source = "local function made_%d() for _ = 1, 4 do %s() end end made_%d()"
  load(source:format(made, made % 2 == 1 and "odd" or "even", made), "=made")()
  if made % 8 == 0 then collectgarbage() end
end

local function uptime()
  local file = io.open("/proc/uptime")
  local seconds = file:read("*n")
  file:close()
  return seconds
end

local function run(shape, seconds)
  local finish = uptime() + seconds
  while uptime() < finish do
    for _ = 1, 4 do shape() end
  end
end

local function rename_to(name)
  local comm = io.open("/proc/self/comm", "w")
  comm:write(name)
  comm:close()
end

-- A server calls the functions itself.
if not arg then return shapes end
run(shapes[arg[1]], tonumber(os.getenv("SECONDS_OF_WARM_UP") or 0.5))
rename_to("steady")
run(shapes[arg[1]], tonumber(os.getenv("SECONDS_OF_RUN") or 0.7))
rename_to("ending")
