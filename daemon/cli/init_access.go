package cli

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const serviceUserName = "sluice"

// A systemUser is the one that the packaged daemon runs as.
type systemUser struct {
	uid, gid int
	groups   []int
}

// serviceUser returns nil if the package is not installed.
func serviceUser() *systemUser {
	found, err := user.Lookup(serviceUserName)
	if err != nil {
		return nil
	}
	u := new(systemUser)
	u.uid, _ = strconv.Atoi(found.Uid) // ids are numbers on Linux
	u.gid, _ = strconv.Atoi(found.Gid)
	ids, _ := found.GroupIds() // its own group is known without them
	for _, id := range append(ids, found.Gid) {
		gid, _ := strconv.Atoi(id)
		u.groups = append(u.groups, gid)
	}
	return u
}

// The bits of a file's mode, for others.
const (
	mayRead   = 4
	maySearch = 1
)

// An obstacle is a file that a user may not read, or a folder on the way to it that the user may not enter.
type obstacle struct {
	path string
	need fs.FileMode
	mode fs.FileMode
	uid  int
	gid  int
}

// obstacles lists all that keeps the user from reading a file. A missing file has none.
func (u *systemUser) obstacles(file string) (found []obstacle) {
	target, err := filepath.EvalSymlinks(file)
	if err != nil {
		return nil
	}
	check := func(path string, need fs.FileMode) {
		info, err := os.Stat(path)
		if err != nil {
			return
		}
		owner := info.Sys().(*syscall.Stat_t)
		o := obstacle{path, need, info.Mode().Perm(), int(owner.Uid), int(owner.Gid)}
		if u.rightsOn(o)&need == 0 && !slices.Contains(found, o) {
			found = append(found, o)
		}
	}
	for _, path := range []string{file, target} {
		for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if resolved, err := filepath.EvalSymlinks(dir); err == nil {
				check(resolved, maySearch)
			}
		}
	}
	check(target, mayRead)
	return found
}

func (u *systemUser) rightsOn(o obstacle) fs.FileMode {
	if o.uid == u.uid {
		return o.mode >> 6
	}
	if rights, listed := u.rightsByACL(o); listed {
		return rights & (o.mode >> 3) // with an ACL, the group's bits are its mask
	}
	if slices.Contains(u.groups, o.gid) {
		return o.mode >> 3
	}
	return o.mode
}

// rightsByACL reads what setfacl has granted. After a version come entries of a tag, rights and an id.
func (u *systemUser) rightsByACL(o obstacle) (rights fs.FileMode, listed bool) {
	const namedUser, owningGroup, namedGroup, headerSize, entrySize = 2, 4, 8, 4, 8
	buffer := make([]byte, 4096)
	n, err := unix.Getxattr(o.path, "system.posix_acl_access", buffer)
	if err != nil {
		return 0, false
	}
	for at := headerSize; at+entrySize <= n; at += entrySize {
		tag, granted, id := buffer[at], fs.FileMode(buffer[at+2]), int(binary.LittleEndian.Uint32(buffer[at+4:]))
		switch {
		case tag == namedUser && id == u.uid:
			return granted, true
		case tag == owningGroup && slices.Contains(u.groups, o.gid), tag == namedGroup && slices.Contains(u.groups, id):
			rights, listed = rights|granted, true
		}
	}
	return rights, listed
}

// joinableGroups hold only a broker's files and keys. Joining one lasts through a file's renewal, and takes nothing from Mosquitto.
var joinableGroups = []string{"mosquitto", "ssl-cert"}

// remedy returns a shell command that lets the daemon past.
func (o obstacle) remedy() string {
	right := "r"
	if o.need == maySearch {
		right = "x"
	}
	group, err := user.LookupGroupId(strconv.Itoa(o.gid))
	if err != nil || o.mode>>3&o.need == 0 || !slices.Contains(joinableGroups, group.Name) {
		return fmt.Sprintf("sudo chgrp %s %s && sudo chmod g+%s %[2]s", serviceUserName, quoteForShell(o.path), right)
	}
	if _, err := os.Stat("/usr/sbin/usermod"); err != nil { // as with BusyBox
		return "sudo addgroup " + serviceUserName + " " + group.Name
	}
	return "sudo usermod -aG " + group.Name + " " + serviceUserName
}

var plainShellWord = regexp.MustCompile(`^[\w./-]+$`)

func quoteForShell(word string) string {
	if plainShellWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// unreadable returns the files that the user cannot read, and the commands that mend that.
func (u *systemUser) unreadable(files []string) (paths, commands []string) {
	for _, file := range files {
		for _, o := range u.obstacles(file) {
			if !slices.Contains(paths, file) {
				paths = append(paths, file)
			}
			if command := o.remedy(); !slices.Contains(commands, command) {
				commands = append(commands, command)
			}
		}
	}
	return paths, commands
}

// hiddenFromService returns the files that the systemd unit's ProtectHome and PrivateTmp hide, whatever their modes.
func hiddenFromService(files []string) (hidden []string) {
	for _, file := range files {
		target, _ := filepath.EvalSymlinks(file) // a missing file goes by its own path
		holds := func(dir string) bool { return strings.HasPrefix(file, dir) || strings.HasPrefix(target, dir) }
		if slices.ContainsFunc([]string{"/home/", "/root/", "/run/user/", "/tmp/", "/var/tmp/"}, holds) && !slices.Contains(hidden, file) {
			hidden = append(hidden, file)
		}
	}
	return hidden
}
