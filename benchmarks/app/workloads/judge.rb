# CSV, XML, YAML and pretty printing: none of the libraries that train.rb uses.
require 'csv'
require 'digest'
require 'pp'
require 'rexml/document'
require 'yaml'

random = Random.new(2)
12.times do
  table = CSV.generate do |csv|
    csv << %w[city year rain note]
    900.times { |row| csv << ["city #{random.rand(40)}", 1950 + row % 70, random.rand(2000), %(said "#{row}, dry")] }
  end
  rows = CSV.parse(table, headers: true, converters: :integer).map(&:to_h)
  document = REXML::Document.new('<weather/>')
  rows.first(400).each { |row| document.root.add_element('reading', row.transform_values(&:to_s)).text = row['note'] }
  wet = REXML::XPath.match(REXML::Document.new(document.to_s), '//reading[@rain > 1500]').map { _1.attributes['city'] }
  puts Digest::MD5.hexdigest(YAML.safe_load(rows.first(300).to_yaml, aliases: true).pretty_inspect + wet.tally.to_s)
end
