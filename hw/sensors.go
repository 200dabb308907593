package hw

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// A Temperature is one sensor's reading.
type Temperature struct {
	// Sensor is unique on the board, and has only letters, digits, ".", "_" and "-".
	Sensor  string  `json:"sensor"`
	Celsius float64 `json:"celsius"`
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// Temperatures reads the thermal zones and the hardware monitors. It reads sysfs
// itself, because periph guesses the unit from a sensor's first value.
func (b Board) Temperatures() (all []Temperature) {
	seen := map[string]int{}
	add := func(name, reading string) {
		// Counted even if it cannot be read, so that its twin does not take its name.
		name = notInName.ReplaceAllString(name, "_")
		if seen[name]++; seen[name] > 1 {
			name += "." + strconv.Itoa(seen[name])
		}
		if milli, err := strconv.Atoi(reading); err == nil {
			all = append(all, Temperature{name, float64(milli) / 1000})
		}
	}
	mirrors := map[string]bool{} // the kernel repeats each zone as a monitor
	for _, dir := range b.glob("class/thermal/thermal_zone*") {
		name := cmp.Or(attribute(dir, "type"), filepath.Base(dir))
		mirrors[strings.ReplaceAll(name, "-", "_")] = true
		add(name, attribute(dir, "temp"))
	}
	for _, path := range b.glob("class/hwmon/hwmon*/temp*_input") {
		dir, file := filepath.Split(path)
		channel := strings.TrimSuffix(file, "_input")
		if name := cmp.Or(attribute(dir, "name"), filepath.Base(dir)); !mirrors[name] {
			add(name+"-"+cmp.Or(attribute(dir, channel+"_label"), channel), attribute(dir, file))
		}
	}
	return all
}

// An EMMC is a chip's own estimate of its wear.
type EMMC struct {
	Device string `json:"device"`
	// LifeUsedPercent is the top of a band of ten, or 110 once the rated life is past.
	LifeUsedPercent int `json:"life_used_percent"`
	// Reserve is the state of the spare blocks: normal, warning, urgent or unknown.
	Reserve string `json:"reserve"`
}

// wornPercent is the top of the band from which an eMMC is worth replacing.
const wornPercent = 90

// ReserveLow reports whether the chip has used 80% or more of its spare blocks.
func (e EMMC) ReserveLow() bool { return e.Reserve == "warning" || e.Reserve == "urgent" }

// Worn reports whether the chip is near the end of its life.
func (e EMMC) Worn() bool { return e.LifeUsedPercent >= wornPercent || e.ReserveLow() }

// EMMCs lists the chips that give an estimate, as those of eMMC 5.0 and later do.
func (b Board) EMMCs() (all []EMMC) {
	for _, disk := range b.glob("block/mmcblk[0-9]") {
		if chip, ok := readEMMC(disk); ok {
			all = append(all, chip)
		}
	}
	return all
}

// readEMMC takes a disk's folder in sysfs.
func readEMMC(disk string) (EMMC, bool) {
	// There is an estimate for each of two kinds of cell, and 0 means none.
	var slc, mlc, reserve int
	_, _ = fmt.Sscan(attribute(disk, "device/life_time"), &slc, &mlc)
	// Some kernels print this one without its 0x, which reads the same as octal.
	_, _ = fmt.Sscan(attribute(disk, "device/pre_eol_info"), &reserve)
	used := max(slc, mlc)
	if used < 1 || used > 11 {
		return EMMC{}, false
	}
	return EMMC{filepath.Base(disk), used * 10, cmp.Or(map[int]string{1: "normal", 2: "warning", 3: "urgent"}[reserve], "unknown")}, true
}
