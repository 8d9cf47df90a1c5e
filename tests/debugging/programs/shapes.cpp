// Templates, virtual calls, lambdas and an exception, with the standard library inlined.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

namespace geometry {
static int measured = 0;

struct Shape {
    virtual int area(int scale) const = 0;
};

struct Square : Shape {
    int side = 3;
    int area(int scale) const override {
        measured++;  // in area
        return side * side * scale;
    }
};

struct Strip : Shape {
    int area(int scale) const override { return scale + 1; }
};

struct Tally {
    volatile int sum = 0;
    void add(int amount) { sum = sum + amount; }
} tally;

template <class Number> __attribute__((noinline)) Number clamp(Number value, Number limit) {
    if (value == -77) throw int(limit);  // throw
    return value > limit ? limit : value;
}
}  // namespace geometry

geometry::Square square;
geometry::Strip strip;
geometry::Shape *volatile shapes[] = {&square, &strip};

extern "C" __attribute__((noinline)) int work(int rounds, int first) {
    std::array<int, 5> areas{};
    int total = 0;
    for (int round = first; round < first + rounds; round++) {
        int area = shapes[round % 9 == 2]->area(round & 15);
        geometry::tally.add(area);
        try {
            areas[unsigned(round) % 5] = geometry::clamp(round == -70 ? -77 : area, 100);
        } catch (int limit) {
            total += limit;  // caught
        }
        auto is_large = [round](int each) { return each > (round & 63); };
        total += std::count_if(areas.begin(), areas.end(), is_large) + *std::max_element(areas.begin(), areas.end());
        total &= 4095;
    }
    return total;
}

int main(int count, char **words) {
    int total = work(strtol(words[1], 0, 10), count > 2 ? strtol(words[2], 0, 10) : 0);
    printf("%d %d\n", total, geometry::measured);
}
