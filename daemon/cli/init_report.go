package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/config/starter"
)

func (p Process) listUnder(heading string, lines []string) {
	if len(lines) > 0 {
		p.errorf("%s\n", heading)
	}
	for _, line := range lines {
		p.errorf("  %s\n", plain(line))
	}
}

// reportSettings says what became of the lines that did not simply carry over.
func (p Process) reportSettings(s starter.Settings) {
	if len(s.Unneeded) > 0 {
		p.errorf("not needed in Sluice: %s\n", plain(strings.Join(s.Unneeded, ", ")))
	}
	p.listUnder("notes:", s.Notes)
	p.listUnder("listeners left out, whose clients cannot connect:", s.LeftOut)
}

// reportCheck says what sluice check would of the new config.
func (p Process) reportCheck(s *starter.Settings, loaded *config.Config, err error) {
	if err != nil {
		p.errorf("mend this before it can run:\n%v\n", err)
		s.Differences = slices.Insert(s.Differences, 0, "No device can connect until the config is mended, as above. This list is incomplete until then.")
		return
	}
	p.listUnder("warnings:", loaded.Warnings())
}

// reportUnreadable names the files of a config that the packaged daemon could not read.
func (p Process) reportUnreadable(path string) {
	u := serviceUser()
	if u == nil || os.Geteuid() != 0 { // another user's config is not the service's
		return
	}
	files := config.Files(path)
	unreadable, commands := u.unreadable(files)
	p.listUnder("the service runs as the user "+serviceUserName+", who cannot read:", unreadable)
	p.listUnder("to mend that, run:", commands)
	if _, err := os.Stat("/run/systemd/system"); err == nil {
		p.listUnder("systemd hides home and temporary folders from the service; move these to /etc/sluice, and correct their paths in the config:", hiddenFromService(files))
	}
}

// reportDifferences ends an import.
func (p Process) reportDifferences(s starter.Settings, hasDatabase bool) {
	p.listUnder("these devices would behave differently:", s.Differences)
	if len(s.Differences) == 0 {
		if !hasDatabase {
			p.errorf("apart from any retained messages and sessions, ")
		}
		p.errorf("no device would behave differently, as far as Mosquitto's files tell\n")
	}
	for _, sentence := range s.Unknown {
		p.errorf("  %s\n", sentence)
	}
}
