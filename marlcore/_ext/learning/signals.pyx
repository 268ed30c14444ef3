"""Lets a second signal end a process that is stuck where Python's handlers cannot run."""

cdef extern from *:
    """
    #include <signal.h>
    #include "marlcore_wait.h"

    static volatile double unanswered_since;

    /* One sender may signal both a process and its group, which counts as one signal. */
    static void note_or_die(int number) {
        if (!unanswered_since) {
            unanswered_since = mc_now();
        } else if (mc_now() - unanswered_since > 0.05) {
            signal(number, SIG_DFL);
            raise(number);
        }
        PyErr_SetInterruptEx(number);
    }

    static void guard_signal(int number) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        action.sa_handler = note_or_die;
        sigaction(number, &action, NULL);
    }
    """
    double unanswered_since
    void guard_signal(int)


def guard(int number):
    """Stand before that signal's Python handler, until `signal.signal` sets another."""
    answer()
    guard_signal(number)


def answer():
    """Tell the guard that the Python handler has run."""
    global unanswered_since
    unanswered_since = 0
