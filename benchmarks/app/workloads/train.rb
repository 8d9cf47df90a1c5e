# Templates, JSON, Markdown and plain object code.
require 'erb'
require 'json'
require 'rdoc'
require 'set'
require 'zlib'

Order = Struct.new(:id, :customer, :items) do
  def total = items.sum { |item| item[:price] * item[:count] }
end
random = Random.new(1)
words = Array.new(300) { Array.new(random.rand(3..9)) { (97 + random.rand(26)).chr }.join }
page = ERB.new(<<~TEXT)
  <% orders.each do |order| %>
  ## Order <%= order.id %> for *<%= ERB::Util.h(order.customer.capitalize) %>*
  <% order.items.each do |item| %>- `<%= item[:name] %>`: <%= format('%.2f', item[:price]) %>
  <% end %><% end %>
TEXT
40.times do
  orders = Array.new(400) do |id|
    items = Array.new(random.rand(1..5)) { { name: words.sample(random:), price: random.rand * 90, count: random.rand(9) } }
    Order.new(id, words.sample(random:), items)
  end
  text = page.result(binding)
  html = RDoc::Markup::ToHtml.new(RDoc::Options.new).convert(RDoc::Markdown.parse(text.lines.first(60).join))
  totals = orders.group_by(&:customer).transform_values { |own| own.map(&:total).max.round }.sort_by { |name, sum| [-sum, name] }
  names = text.scan(/`(\w+)`/).flatten.map { _1.upcase.tr('AEIOU', '*').to_sym }.to_set
  failures = words.count { |word| Integer(word, 16) rescue false }
  puts Zlib.crc32([html, totals, names.size, failures, JSON.parse(JSON.generate(orders.map(&:to_h)))].inspect)
end
