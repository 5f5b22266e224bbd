# ruby shapes.rb SHAPE: repeats one shape of stack. After a warm-up the process is called `steady`.
require "zlib"

DATA_TO_PACK = Random.new(1).bytes(1 << 16)

def spin(count = 100_000)
  total = index = 0
  total += (index += 1) while index < count # the loop
  total
end

module Shop
  module Taxed
    def tax = spin + 1
  end

  class Cart
    include Taxed
    @label = "Wrong"

    def self.build = new.middle + 1

    def middle
      tax + 1 # the call
    end

    def pack = Zlib.deflate(DATA_TO_PACK).size
    def sorted = [3, 1, 2].sort_by { |item| [item].map { spin } }
  end
end

def outer = Shop::Cart.build + 1
def native = Shop::Cart.new.pack + 1
def callback = Shop::Cart.new.sorted
def threads = [Thread.new { 5.times { outer } }, Thread.new { 5.times { native } }].each(&:join)
def fibers = Fiber.new { 5.times { Fiber.yield outer } }.then { |fiber| fiber.resume while fiber.alive? }
def forks = Process.wait(fork { 60.times { outer }; exit! })
def größe = spin + 1
def sleeps = sleep(0.02) && spin

# As in a framework, each level is a method, a C method and a block of its own.
LAYERS = 200
LAYERS.times do |level|
  callee = level.zero? ? "spin(500_000)" : "layer_#{level - 1}"
  eval("def layer_#{level} = [1].each { #{callee} }", binding, "/app/vendor/bundle/gems/layer-#{level}/lib/layer.rb")
end
def deep = send("layer_#{LAYERS - 1}")

def odd = spin + 1
def even = spin + 1

# Each method is freed before long, and a later one gets its memory.
$made = 1000
def churn
  name = "made_#{$made += 1}"
  eval("def #{name} = 3.times { #{$made.odd? ? "odd" : "even"} }", TOPLEVEL_BINDING, "made.rb")
  send(name)
  Object.remove_method(name)
  GC.start if ($made % 16).zero?
end

def repeat(seconds)
  finish = Process.clock_gettime(Process::CLOCK_MONOTONIC) + seconds
  send(ARGV[0]) while Process.clock_gettime(Process::CLOCK_MONOTONIC) < finish
end

repeat(Float(ENV.fetch("SECONDS_OF_WARM_UP", 0.5)))
File.write("/proc/self/comm", "steady")
repeat(Float(ENV.fetch("SECONDS_OF_RUN", 0.7)))
File.write("/proc/self/comm", "ending")
