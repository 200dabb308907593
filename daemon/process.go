package daemon

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"
)

// A ProcessStatus says what the daemon takes of the machine.
type ProcessStatus struct {
	ResidentBytes int64   `json:"resident_bytes"`
	CPUSeconds    float64 `json:"cpu_seconds"`
	Goroutines    int     `json:"goroutines"`
}

// processStatus leaves at zero what the kernel will not tell.
func processStatus() ProcessStatus {
	var size, resident int64
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &size, &resident)
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return ProcessStatus{
		ResidentBytes: resident * int64(os.Getpagesize()),
		CPUSeconds:    time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds(),
		Goroutines:    runtime.NumGoroutine(),
	}
}
