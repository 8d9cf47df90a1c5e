// What `make demo` trains the compiler on: a small interpreter, with the containers and text handling of everyday C++.
#include <algorithm>
#include <cmath>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <regex>
#include <set>
#include <sstream>
#include <unordered_map>
#include <variant>
#include <vector>

using Value = std::variant<double, std::string, bool>;
using Scope = std::unordered_map<std::string, Value>;

struct Node {
  virtual ~Node() = default;
  virtual Value evaluate(Scope &scope) const = 0;
};
using Tree = std::unique_ptr<Node>;

struct Literal : Node {
  Value value;
  explicit Literal(Value given) : value(std::move(given)) {}
  Value evaluate(Scope &) const override { return value; }
};

struct Variable : Node {
  std::string name;
  explicit Variable(std::string given) : name(std::move(given)) {}
  Value evaluate(Scope &scope) const override { return scope.at(name); }
};

struct Operation : Node {
  char sign;
  Tree left, right;
  Operation(char given, Tree one, Tree other) : sign(given), left(std::move(one)), right(std::move(other)) {}
  Value evaluate(Scope &scope) const override {
    double a = std::get<double>(left->evaluate(scope)), b = std::get<double>(right->evaluate(scope));
    switch (sign) {
      case '+': return a + b;
      case '-': return a - b;
      case '*': return a * b;
      case '/': return a / b;
      case '^': return std::pow(a, b);
      case '<': return a < b;
      default: throw std::invalid_argument("unknown operator");
    }
  }
};

class Parser {
  std::vector<std::string> tokens;
  std::size_t next = 0;

 public:
  explicit Parser(const std::string &line) {
    static const std::regex token(R"([0-9.]+|\w+|\S)");
    for (std::sregex_iterator found(line.begin(), line.end(), token), end; found != end; ++found) tokens.push_back(found->str());
  }

  Tree expression(int least = 0) {
    static const std::map<char, int> strength{{'<', 1}, {'+', 2}, {'-', 2}, {'*', 3}, {'/', 3}, {'^', 4}};
    Tree tree = atom();
    while (next < tokens.size()) {
      auto found = strength.find(tokens[next][0]);
      if (found == strength.end() || found->second <= least) break;
      next++;
      tree = std::make_unique<Operation>(found->first, std::move(tree), expression(found->second));
    }
    return tree;
  }

  Tree atom() {
    const std::string &text = tokens.at(next++);
    if (std::isdigit(text[0])) return std::make_unique<Literal>(std::stod(text));
    if (text != "(") return std::make_unique<Variable>(text);
    Tree inner = expression();
    next++;
    return inner;
  }
};

template <int N> double determinant(std::array<std::array<double, N>, N> rows) {
  double product = 1;
  for (int i = 0; i < N; i++) {
    for (int j = i + 1; j < N; j++)
      for (int k = N - 1; k >= i; k--) rows[j][k] -= rows[i][k] * rows[j][i] / rows[i][i];
    product *= rows[i][i];
  }
  return product;
}

int main(int argc, char **) {
  Scope scope{{"pi", 3.14159}, {"d", determinant<4>({{{1, 2, 3, 1. * argc}, {2, 1, 0, 1}, {0, 3, 1, 2}, {4, 1, 1, 1}}})}};
  std::multiset<std::string> errors;
  std::vector<double> results;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      Value value = Parser(line).expression()->evaluate(scope);
      std::ostringstream text;
      std::visit([&](const auto &each) { text << each; }, value);
      std::cout << text.str() << '\n';
      if (auto number = std::get_if<double>(&value)) results.push_back(*number);
    } catch (const std::exception &error) {
      errors.insert(error.what());
    }
  }
  std::stable_sort(results.begin(), results.end(), std::greater<>());
  std::cout << std::accumulate(results.begin(), results.end(), 0.0) << ' ' << errors.size() << '\n';
}
