from libc.stdint cimport int64_t


cdef extern from "marlcore_wait.h" nogil:
    const double SPIN_SECONDS "MC_SPIN_SECONDS"
    double now "mc_now"()
    int64_t load "mc_load"(const int64_t* at)
    void store "mc_store"(int64_t* at, int64_t value)
    int64_t fetch_add "mc_add"(int64_t* at, int64_t value)
    bint spin_until "mc_spin_until"(const int64_t* counter, int64_t target, double deadline)
