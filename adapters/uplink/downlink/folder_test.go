package downlink

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/control"
)

// shell runs a script with the data folder in $data, and a folder for its own use in $spare.
func (r *rig) shell(spare, script string) {
	r.t.Helper()
	cmd := exec.CommandContext(r.t.Context(), "sh", "-ec", script)
	cmd.Env = append(os.Environ(), "data="+r.gateway.Dir, "spare="+spare)
	if out, err := cmd.CombinedOutput(); err != nil {
		r.t.Fatalf("%s: %v: %s", script, err, out)
	}
}

// runWithoutStateTopic leaves a gateway running that has had one command.
func (r *rig) runWithoutStateTopic() {
	r.denyStateTopic()
	r.say("before the backup")
	r.start()
	r.want("before the backup")
	if folderCreated(r.Storage()) == 0 {
		r.t.Skip("this file system keeps no birth times")
	}
}

// stopAsAnEarlierRelease leaves none of what tells a copy.
func (r *rig) stopAsAnEarlierRelease() {
	must(r.t, r.Storage().Control.Commit(r.t.Context(), control.Change{Key: r.downlink.takeoverKey()}))
	r.stop()
	must(r.t, os.RemoveAll(filepath.Join(r.gateway.Dir, "downlink-marker")))
	// Files are stamped by a coarser clock than records are.
	stopped, probe := time.Now(), filepath.Join(r.t.TempDir(), "probe")
	for stat := fs.FileInfo(nil); stat == nil || !stat.ModTime().After(stopped); stat, _ = os.Stat(probe) {
		must(r.t, os.WriteFile(probe, []byte{1}, 0o600))
	}
}

const (
	pack           = `tar cf "$spare/backup.tar" -C "$data" .`
	unpack         = `tar xf "$spare/backup.tar" -C "$data"`
	deleteFiles    = `find "$data" -type f -exec rm {} +; `
	unpackIntoNew  = `rm -r "$data"; mkdir "$data"; ` + unpack
	copyWithNoTime = `tar xf "$spare/backup.tar" -C "$spare"; rm "$spare/backup.tar"; cp -R "$spare/." "$data"`
)

func TestRestoreIsToldWithoutTheStateTopic(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		earlier bool
		restore string
	}{
		"over the folder":                         {false, unpack},
		"into the emptied folders":                {false, deleteFiles + copyWithNoTime},
		"of an earlier release":                   {true, unpackIntoNew},
		"of an earlier release, into the folders": {true, deleteFiles + unpack},
	} {
		t.Run(name, func(t *testing.T) {
			r, spare := newRig(t, 1), t.TempDir()
			r.runWithoutStateTopic()
			if c.earlier {
				r.stopAsAnEarlierRelease()
			} else {
				r.stop()
			}
			r.shell(spare, pack)
			r.sayEarlier("run after the backup")
			r.shell(spare, c.restore)
			r.startOffline()
			r.say("new")
			r.start()
			r.want("before the backup", "new")
		})
	}
}

func TestTheSameFilesAreNotTakenForARestore(t *testing.T) {
	t.Parallel()
	const handle = `chown -R "$(id -u)" "$data"; chmod -R g-r "$data"; mv "$data" "$spare/moved"; mv "$spare/moved" "$data"`
	for name, between := range map[string]func(r *rig, spare string){
		"chown and mv": func(r *rig, spare string) { r.stop(); r.shell(spare, handle) },
		"touch":        func(r *rig, spare string) { r.stop(); r.shell(spare, `find "$data" -exec touch -t 200001010000 {} +`) },
		"a lost marker and reserve": func(r *rig, spare string) {
			r.stop()
			r.shell(spare, `rm -f "$data/downlink-marker" "$data/reserve"`)
		},
		"an upgrade": func(r *rig, spare string) { r.stopAsAnEarlierRelease(); r.shell(spare, handle) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.runWithoutStateTopic()
			between(r, t.TempDir())
			r.sayEarlier("waiting")
			r.start()
			r.awaitWorking()
			r.say("new")
			r.want("before the backup", "waiting", "new")
		})
	}
}

func TestUpgradeOfWhatWasRestoredAndThenUsedSkipsNothing(t *testing.T) {
	r := newRig(t, 1)
	r.runWithoutStateTopic()
	r.stopAsAnEarlierRelease()
	r.shell(t.TempDir(), pack+"; "+unpackIntoNew)
	r.start()
	r.awaitWorking()
	r.say("after the restore")
	r.want("before the backup", "after the restore")
	r.stopAsAnEarlierRelease()
	r.sayEarlier("waiting")
	r.start()
	r.awaitWorking()
	r.say("new")
	r.want("before the backup", "after the restore", "waiting", "new")
}
