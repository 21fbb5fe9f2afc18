/* The process that appends to the history, so that a slow disk holds up nothing else. It lasts as long as the daemon,
 * and speaks the protocol of daemon/store/history_stream.h. */
#pragma once

/* Its one argument is the history's directory. */
_Noreturn void history_writer_main(int argc, char **argv);
