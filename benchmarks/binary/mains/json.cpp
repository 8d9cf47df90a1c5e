// Parse each line of a file, print it, pass it through CBOR, and patch the line before into it.
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

using nlohmann::json;

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  std::ifstream file(argv[1]);
  json before;
  size_t sum = 0;
  for (std::string line; std::getline(file, line);) {
    json document = json::parse(line);
    sum = sum * 31 + std::hash<std::string>()(document.dump(2)) + document.dump(-1, ' ', true).size();
    if (json::from_cbor(json::to_cbor(document)) != document) return 1;
    if (sum % 8 == 0 && before.patch(json::diff(before, document)) != document) return 1;
    before = std::move(document);
  }
  std::cout << sum << '\n';
  return !file.eof();
}
