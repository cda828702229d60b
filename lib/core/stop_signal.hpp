// SIGINT and SIGTERM end the program at once, unless it has asked for time to save its work. SIGHUP, and the SIGUSR1 or
// SIGUSR2 with which schedulers give notice, ask a run to save and go on.
#pragma once

#include "core/error.hpp"

namespace finetune {

void exit_on_stop_signals();

// From here on neither a closed terminal or pipe nor a request to save ends this process or its children.
void outlive_the_terminal();
void note_save_signals();
// Whether one has come since the last call.
bool take_save_request();

// From here on a stop signal is only noted, and ends the program `grace_seconds` later, as does a second Ctrl-C. A
// signal that is ignored stays ignored.
void defer_stop_signals(double grace_seconds);

// The first signal that was noted, or 0.
int stop_signal();
// Only meaningful once there is one.
double grace_seconds_left();

// The way out after a clean stop.
inline Error stopped_by(int signal, const std::string& message) { return {128 + signal, message}; }
inline bool is_stop(const Error& error) { return error.exit_status() > 128; }

// Logs why the program ends.
void announce(const Error& error);

}  // namespace finetune
