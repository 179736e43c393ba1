/* Build options. Edit the defaults here, or define them for every file that includes capnoguard.h.
 * Give each as a plain decimal number.
 */

#ifndef CAPNOGUARD_CONFIG_H
#define CAPNOGUARD_CONFIG_H

/* 1: your own detector reports the breaths, and only the predictor and the alarms are built. */
#ifndef CAPNOGUARD_EXTERNAL_BREATHS
#define CAPNOGUARD_EXTERNAL_BREATHS 0
#endif

/* The doses that one patient can have, at 36 bytes of RAM each. */
#ifndef CAPNOGUARD_MAX_DOSES
#if CAPNOGUARD_EXTERNAL_BREATHS && defined(__AVR__)
#define CAPNOGUARD_MAX_DOSES 12
#else
#define CAPNOGUARD_MAX_DOSES 24
#endif
#endif

#endif
