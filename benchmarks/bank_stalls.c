/* A QEMU plugin that replays the cores of the RV32 stand-in side by side, on banks that serve one core a cycle.
 *
 * Each instruction takes one cycle, and waits while its bank is taken. For comparison, it also replays
 * the same accesses on banks drawn at random, which is what a layout without any pattern would cost.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Debian ships no header for QEMU's plugin interface. These are the calls of its version 1. */
typedef struct Block Block;
typedef struct Instruction Instruction;
typedef void Executed(unsigned cpu, void *data);
typedef void Accessed(unsigned cpu, uint32_t kind, uint64_t address, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, Block *));
void qemu_plugin_register_vcpu_insn_exec_cb(Instruction *, Executed *, int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(Instruction *, Accessed *, int flags, int kinds, void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*callback)(uint64_t, void *), void *data);
size_t qemu_plugin_tb_n_insns(const Block *);
Instruction *qemu_plugin_tb_get_insn(const Block *, size_t index);
const void *qemu_plugin_insn_data(const Instruction *);
size_t qemu_plugin_insn_size(const Instruction *);
int qemu_plugin_version = 1;

enum { CORES = 8, BANKS = 16, NO_BANK = BANKS, READS_AND_WRITES = 3, LONGEST_TURN = 1 << 26 };
static const uint64_t WRITABLE = 0x82000000; /* L1 and the stacks lie above this */

/* For each core, the bank of each instruction since the last barrier. */
static uint8_t banks[CORES][LONGEST_TURN];
static size_t lengths[CORES];
static int core, is_counting, is_in_trap, switches;
static unsigned long long unstalled, stalled, stalled_at_random;

static unsigned long long replay(void) {
    size_t next[CORES] = {0};
    for (unsigned long long cycle = 0;; cycle++) {
        uint32_t taken = 0, is_running = 0;
        for (int turn = 0; turn < CORES; turn++) {
            int own = (int)((cycle + turn) % CORES);
            if (next[own] == lengths[own]) continue;
            uint8_t *bank = &banks[own][next[own]];
            is_running = 1;
            next[own] += *bank == NO_BANK || !(taken >> *bank & 1);
            taken |= 1u << *bank;
        }
        if (!is_running) return cycle;
    }
}

static void at_barrier(void) {
    size_t longest = 0;
    stalled += replay();
    for (int own = 0; own < CORES; own++) {
        longest = lengths[own] > longest ? lengths[own] : longest;
        for (size_t at = 0; at < lengths[own]; at++) {
            if (banks[own][at] != NO_BANK) banks[own][at] = (uint8_t)(rand() % BANKS);
        }
    }
    stalled_at_random += replay();
    unstalled += longest;
    memset(lengths, 0, sizeof lengths);
}

static void on_instruction(unsigned cpu, void *data) {
    uint32_t word = (uint32_t)(uintptr_t)data;
    (void)cpu;
    if ((word & 0xFFFFF07F) == 0xB0202073) { /* csrr minstret: the stand-in starts or stops counting */
        is_counting ^= 1;
    } else if (word == 0x340F9073 || word == 0x30200073) { /* csrw mscratch and mret enclose a trap */
        is_in_trap = word == 0x340F9073;
    } else if (word == 0x812E) { /* mv sp, a1: into a core, or out of it */
        if (++switches % 2 == 0 && (core = (core + 1) % CORES) == 0) at_barrier();
    } else if (is_counting && !is_in_trap && switches % 2) {
        if (lengths[core] == LONGEST_TURN) abort();
        banks[core][lengths[core]++] = NO_BANK;
    }
}

static void on_access(unsigned cpu, uint32_t kind, uint64_t address, void *data) {
    (void)cpu, (void)kind, (void)data;
    if (is_counting && !is_in_trap && lengths[core] && (uint32_t)address >= WRITABLE) {
        banks[core][lengths[core] - 1] = address / 4 % BANKS;
    }
}

static void on_translation(uint64_t id, Block *block) {
    (void)id;
    for (size_t at = 0; at < qemu_plugin_tb_n_insns(block); at++) {
        Instruction *instruction = qemu_plugin_tb_get_insn(block, at);
        uint32_t word = 0;
        memcpy(&word, qemu_plugin_insn_data(instruction), qemu_plugin_insn_size(instruction));
        qemu_plugin_register_vcpu_insn_exec_cb(instruction, on_instruction, 0, (void *)(uintptr_t)word);
        qemu_plugin_register_vcpu_mem_cb(instruction, on_access, 0, READS_AND_WRITES, NULL);
    }
}

static void report(uint64_t id, void *data) {
    (void)id, (void)data;
    printf("counter unstalled %llu\ncounter stalled %llu\ncounter stalled_at_random %llu\n", unstalled, stalled,
            stalled_at_random);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    (void)info, (void)argc, (void)argv;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_atexit_cb(id, report, NULL);
    return 0;
}
