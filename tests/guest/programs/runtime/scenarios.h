/* The scenarios, by the file that has them. */
#pragma once

/* mistakes.c */
void forked(void);
void freed_late(void);
void freed_in_use(void);
void launches(void);
void released(void);
void revoked(void);
void no_descriptors(void);
void taken_back(void);

/* buffers.c */
void many_buffers(void);
void exported(void);
void without_descriptors(void);
void loaded(void);

/* event_loop.c */
void nonblocking(void);
void interrupted(void);
void extended(void);

/* restart.c */
void kept_doorbell(void);
void failing(void);
