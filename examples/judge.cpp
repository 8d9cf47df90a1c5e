// What `make demo` times the compiler on, without having trained on it: a job scheduler and its simulation.
#include <chrono>
#include <deque>
#include <filesystem>
#include <fstream>
#include <future>
#include <iomanip>
#include <iostream>
#include <list>
#include <optional>
#include <queue>
#include <random>
#include <tuple>
#include <unordered_set>
#include <valarray>

struct Job {
  std::string name;
  std::chrono::milliseconds cost;
  std::list<std::size_t> needs;
};

template <class Weight> class Graph {
  std::vector<std::deque<std::pair<std::size_t, Weight>>> edges;

 public:
  explicit Graph(std::size_t size) : edges(size) {}
  void connect(std::size_t from, std::size_t to, Weight weight) { edges.at(from).emplace_back(to, weight); }

  std::vector<std::optional<Weight>> distances(std::size_t start) const {
    using Step = std::tuple<Weight, std::size_t>;
    std::priority_queue<Step, std::vector<Step>, std::greater<Step>> pending;
    std::vector<std::optional<Weight>> best(edges.size());
    for (pending.emplace(Weight{}, start); !pending.empty();) {
      auto [distance, node] = pending.top();
      pending.pop();
      if (best[node]) continue;
      best[node] = distance;
      for (const auto &[to, weight] : edges[node]) pending.emplace(distance + weight, to);
    }
    return best;
  }
};

std::vector<Job> read_jobs(const std::filesystem::path &folder) {
  std::vector<Job> jobs;
  for (const auto &entry : std::filesystem::recursive_directory_iterator(folder)) {
    std::ifstream file(entry.path());
    long cost = 0;
    file >> cost;
    Job job{entry.path().stem().string(), std::chrono::milliseconds(cost), {}};
    for (std::size_t need; file >> need;) job.needs.push_back(need);
    job.needs.sort();
    job.needs.unique();
    jobs.push_back(std::move(job));
  }
  return jobs;
}

template <class Weight, class Distribution> double simulate(const std::vector<Job> &jobs, Distribution delay, unsigned seed) {
  std::mt19937_64 generator(seed);
  std::valarray<double> totals(100);
  for (double &total : totals) {
    Graph<Weight> graph(jobs.size());
    std::unordered_set<std::size_t> needed;
    for (std::size_t i = 0; i < jobs.size(); i++)
      for (std::size_t need : jobs[i].needs) {
        graph.connect(need, i, static_cast<Weight>(jobs[i].cost.count() + delay(generator)));
        needed.insert(need);
      }
    for (const auto &distance : graph.distances(0)) total += distance.value_or(0) / (1.0 + needed.size());
  }
  return std::sqrt((totals * totals).sum() / totals.size());
}

int main(int argc, char **argv) {
  const auto jobs = read_jobs(argc > 1 ? argv[1] : ".");
  std::vector<std::future<double>> results;
  results.push_back(std::async([&] { return simulate<double>(jobs, std::gamma_distribution<>(2, 3), 1); }));
  results.push_back(std::async([&] { return simulate<long>(jobs, std::poisson_distribution<>(4), 2); }));
  results.push_back(std::async([&] { return simulate<float>(jobs, std::binomial_distribution<>(20, 0.3), 3); }));
  results.push_back(std::async([&] { return simulate<unsigned>(jobs, std::discrete_distribution<>({1, 2, 4}), 4); }));
  for (auto &result : results) std::cout << std::setw(12) << std::fixed << result.get() << '\n';
}
