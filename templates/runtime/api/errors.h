/* What went wrong in this thread's newest call that failed. The text stays until its next call. */
TBH_HIDDEN const char* TBH_API(last_error)(void);
