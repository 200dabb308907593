package daemon

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/loss"
)

// StatusPath is the API's route to the Status.
const StatusPath = "/api/v1/status"

// A Status is the gateway's condition. Counts run from the daemon's start.
type Status struct {
	Gateway       string `json:"gateway"`
	Version       string `json:"version"`
	UptimeSeconds int64  `json:"uptime_seconds"`
	// Healthy says that the daemon and its disk work. A full Stream, or a link that is down, is among the Problems instead.
	Healthy bool `json:"healthy"`
	// Problems words whatever needs a person, the gravest first.
	Problems []string `json:"problems"`
	// Losses count the Messages that did not get where they were bound.
	Losses   []loss.Total    `json:"losses"`
	Outlook  Outlook         `json:"outlook"`
	Access   AccessStatus    `json:"access"`
	Config   ConfigStatus    `json:"config"`
	Storage  StorageStatus   `json:"storage"`
	Flash    FlashStatus     `json:"flash"`
	Database *DatabaseStatus `json:"database,omitempty"`
	Messages MessageStatus   `json:"messages"`
	// Listeners has each protocol of this build. The next four repeat theirs, with the figures that only they have.
	Listeners []ListenerStatus `json:"listeners"`
	AMQP      AMQPStatus       `json:"amqp"`
	HTTP      HTTPStatus       `json:"http"`
	MQTT      MQTTStatus       `json:"mqtt"`
	Kafka     listen.Stats     `json:"kafka"`
	Streams   []StreamStatus   `json:"streams"`
	DestinationStatus
	Migrations   []MigrationStatus   `json:"migrations"`
	Transactions []TransactionStatus `json:"transactions"`

	Routes []RouteStatus `json:"routes"`
	// Links has each uplink and bridge, and any other kind of link. The next three have the figures that only their kind has.
	Links     []LinkStatus     `json:"links"`
	Uplinks   []UplinkStatus   `json:"uplinks"`
	Downlinks []DownlinkStatus `json:"downlinks"`
	Bridges   []BridgeStatus   `json:"bridges"`
	// Sources are the machines that are read over Modbus or OPC UA.
	Sources []SourceStatus `json:"sources"`
	// Sparkplug is there if the config has that table.
	Sparkplug *SparkplugStatus `json:"sparkplug,omitempty"`
	Hardware  HardwareStatus   `json:"hardware"`
	Admin     AdminStatus      `json:"admin"`
	Memory    MemoryStatus     `json:"memory"`
	Process   ProcessStatus    `json:"process"`

	problems [severities][]string // see addProblem
}

// A StorageStatus is the data folder's condition. What is written is an estimate
// of what reaches the flash.
type StorageStatus struct {
	Dir          string `json:"dir"`
	Error        string `json:"error"`
	FreeBytes    int64  `json:"free_bytes"`
	WrittenBytes int64  `json:"written_bytes"`
	BytesPerDay  int64  `json:"bytes_per_day"`
	BudgetPerDay int64  `json:"budget_per_day"`
	// OverBudget is only for a budget that the config sets. The default one gives way, and Flash says what comes of that.
	OverBudget bool   `json:"over_budget"`
	Commits    uint64 `json:"commits"`
	// InRAM names what keeps the folder in RAM, where an ack does not mean flash.
	InRAM string `json:"in_ram,omitempty"`
}

// A MessageStatus counts Messages.
type MessageStatus struct {
	Published uint64 `json:"published"`
	// Refused ones were not acknowledged. A known resend does not count again. NotStored ones asked for no ack, or were wills.
	Refused   uint64 `json:"refused"`
	NotStored uint64 `json:"not_stored"`
	// LastCause is why the last of either was not stored.
	LastCause string `json:"last_cause"`
}

// Status reports the gateway's condition.
func (d *Daemon) Status() *Status {
	s := d.counts()
	s.Outlook = only[*outlook](d).estimate(s)
	s.Problems = s.sortedProblems()
	return s
}

// counts is the Status without what is worked out from it.
func (d *Daemon) counts() *Status {
	s := &Status{
		Gateway:       d.config.Gateway.ID,
		Version:       Build().Version,
		UptimeSeconds: int64(time.Since(d.started).Seconds()),
		Config:        *d.reloader.status.Load(),
		Process:       processStatus(),
		Messages:      d.messageStatus(),
		Links:         []LinkStatus{},
		Uplinks:       []UplinkStatus{},
		Downlinks:     []DownlinkStatus{},
		Bridges:       []BridgeStatus{},
		Sources:       []SourceStatus{},
	}
	s.Kafka.Listeners, s.AMQP.Listeners, s.HTTP.Listeners = []string{}, []string{}, []string{} // for a build that leaves them out
	for _, c := range d.components {
		c.report(s)
	}
	return s
}

// storageStatus leaves the rates a day to the flashLife.
func (d *Daemon) storageStatus() StorageStatus {
	store := d.storage.Store
	v := store.Volume()
	wear := v.Wear()
	s := StorageStatus{
		Dir: v.Dir(), FreeBytes: v.Free(), WrittenBytes: wear.Total, OverBudget: wear.OverBudget, Commits: store.Stats().Rounds,
	}
	s.Error = errorText(cmp.Or(v.Unwritable(), store.Err()))
	if s.Error == "" && d.stalled.Load() {
		s.Error = "the disk has not answered for over " + staleAfter.String()
	}
	return s
}

func (d *Daemon) messageStatus() MessageStatus {
	stored := d.storage.Store.Stats()
	s, cause := MessageStatus{Refused: stored.Refused, NotStored: stored.Lost}, stored.LastCause
	for _, n := range d.gate.Namespaces() {
		routed := n.Router().Stats()
		s.Published += routed.Published
		s.Refused += routed.Refused
		s.NotStored += routed.NotStored
		cause = cmp.Or(routed.LastCause, cause)
	}
	s.LastCause = errorText(cause)
	return s
}

// errorText is empty for no error.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// A severity puts a problem in its place in the list.
type severity int

const (
	grave  severity = iota // Messages cannot be stored, or the config is not in force
	urgent                 // that is about to happen
	major                  // a part does not work
	minor
	severities // how many there are
)

// addProblemAt adds something that needs a person. Each component adds its own as it reports.
func (s *Status) addProblemAt(level severity, format string, args ...any) {
	s.problems[level] = append(s.problems[level], fmt.Sprintf(format, args...))
}

func (s *Status) addProblem(format string, args ...any) { s.addProblemAt(major, format, args...) }

func (s *Status) addProblemIf(is bool, format string, args ...any) {
	if is {
		s.addProblem(format, args...)
	}
}

func (s *Status) sortedProblems() []string {
	return append([]string{}, slices.Concat(s.problems[:]...)...)
}

func some[N int | int64 | uint64](n N, noun string) string { return english.Plural(int(n), noun, "") }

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
