// Builds documents from a seed, prints and parses them, and prints a sum. Usage: SEED ROUNDS
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

using nlohmann::json;

static json generate(std::mt19937 &random, int depth) {
    switch (depth ? random() % 6 : random() % 4) {
    case 0: return random() % 100000;
    case 1: return random() % 1000 / 8.0;
    case 2: return "text " + std::to_string(random());
    case 3: return random() % 2 == 0;
    }
    json made = random() % 2 ? json::array() : json::object();
    for (int count = random() % 12; count > 0; count--) {
        json item = generate(random, depth - 1);
        if (made.is_array()) made.push_back(std::move(item));
        else made["key" + std::to_string(random() % 50)] = std::move(item);
    }
    return made;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    std::mt19937 random(std::stoi(argv[1]));
    size_t sum = 0;
    for (int round = std::stoi(argv[2]); round > 0; round--) {
        json document = generate(random, 5);
        std::string text = document.dump();
        sum += text.size() + (json::parse(text) == document);
    }
    std::cout << sum << '\n';
}
