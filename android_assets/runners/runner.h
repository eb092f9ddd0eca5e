// What the runners share. Each is this file's `run_command` around one runtime.
//
//   RUNNER time MODEL THREADS RUNS SECONDS   time RUNS inferences, stopping early after SECONDS
//   RUNNER classify MODEL THREADS BYTES      a line of scores for each BYTES raw pixels on stdin
//   RUNNER count MODEL THREADS               one inference between two marks in QEMU's log
//
// Results are lines of "NAME VALUE..." on standard output. Exit status 65 blames the model.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

constexpr int kBadUsage = 64, kBadModel = 65;
constexpr double kWarmUpMs = 100, kHeartbeatMs = 1000;

inline void require(bool condition, const char* fault) {
  if (condition) return;
  fprintf(stderr, "%s\n", fault);
  _Exit(kBadModel);
}

inline double now_ms() {
  auto elapsed = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(elapsed).count();
}

inline long peak_kb() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);)
    if (line.starts_with("VmHWM:")) return atol(line.c_str() + 6);
  return 0;
}

size_t input_values(const auto& model) {
  return model.input_bytes / (model.float_input ? sizeof(float) : 1);
}

void feed(auto& model, const std::vector<uint8_t>& pixels) {
  if (!model.float_input) return model.write_input(pixels.data());
  std::vector<float> widened(pixels.begin(), pixels.end());
  model.write_input(widened.data());
}

void feed_noise(auto& model) {
  std::vector<uint8_t> pixels(input_values(model));
  uint32_t state = 1;
  for (auto& pixel : pixels) pixel = (state = state * 1664525 + 1013904223) >> 24;
  feed(model, pixels);
}

// Milliseconds for each inference, until `enough(count, elapsed_ms)`.
std::vector<double> repeat(auto& model, auto enough) {
  std::vector<double> times;
  double start = now_ms(), last_heartbeat = start, end;
  do {
    double begin = now_ms();
    model.run();
    end = now_ms();
    times.push_back(end - begin);
    if (end - last_heartbeat > kHeartbeatMs) {
      puts("alive");
      last_heartbeat = end;
    }
  } while (!enough(times.size(), end - start));
  return times;
}

void time_runs(auto& model, size_t runs, double seconds) {
  feed_noise(model);
  auto warm_up = repeat(model, [](size_t count, double ms) { return count > 2 && ms > kWarmUpMs; });
  auto times =
      repeat(model, [&](size_t count, double ms) { return count >= runs || ms > 1000 * seconds; });
  printf("first_ms %.4f\npeak_kb %ld\nruns_ms", warm_up[0], peak_kb());
  for (double ms : times) printf(" %.4f", ms);
  puts("");
}

void classify(auto& model, size_t photo_bytes) {
  require(input_values(model) == photo_bytes, "its input isn't the size of the photos");
  std::vector<uint8_t> pixels(photo_bytes);
  while (fread(pixels.data(), photo_bytes, 1, stdin) == 1) {
    feed(model, pixels);
    model.run();
    printf("scores");
    for (float score : model.read_output()) printf(" %.9g", score);
    puts("");
  }
}

void mark_one_run(auto& model) {
  feed_noise(model);
  model.run();  // The first inference also sets the kernels up.
  fputs("\nmobileflower-mark\n", stderr);
  model.run();
  fputs("\nmobileflower-mark\n", stderr);
}

template <class Model>
int run_command(int argc, char** argv) {
  std::string mode = argc > 1 ? argv[1] : "";
  if (argc != (mode == "time" ? 6 : mode == "classify" ? 5 : mode == "count" ? 4 : -1)) {
    fputs("usage: RUNNER time|classify|count MODEL THREADS ...\n", stderr);
    return kBadUsage;
  }
  setvbuf(stdout, nullptr, _IOLBF, 1 << 16);
  double start = now_ms();
  Model model(argv[2], atoi(argv[3]));
  printf("load_ms %.4f\n", now_ms() - start);
  if (mode == "time") time_runs(model, atol(argv[4]), atof(argv[5]));
  if (mode == "classify") classify(model, atol(argv[4]));
  if (mode == "count") mark_one_run(model);
  fflush(stdout);
  _Exit(0);  // Tearing a runtime down only takes time.
}
