package starter

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/access/passwd"
)

// namedByCertificate returns the setting by which a client's certificate is its user name, if there is one.
func (l *listener) namedByCertificate() line {
	for _, key := range []string{"use_identity_as_username", "use_subject_as_username"} {
		if l.settings[key].isTrue() && l.settings["certfile"].isSet() {
			return l.settings[key]
		}
	}
	return line{}
}

func (c *conf) addAccounts(l *listener) {
	s := l.settings
	byCertificate, rule := l.namedByCertificate().isSet(), s["allow_anonymous"]
	// With no listener in the file, both brokers admit anonymous clients on loopback unless told not to.
	byDefault := !l.start.isSet() && !rule.isSet()
	anonymous := (rule.isTrue() || byDefault) && !byCertificate
	if l == c.unnamed && l.start.isSet() && c.perListener && !rule.isSet() && !byCertificate && !c.is21 {
		l.differ(l.start, "A device with no account is refused, as by Mosquitto 2.1. Under per_listener_settings, 2.0 admits it where no listener line "+
			"makes the port; if there are such devices, set allow_anonymous true for the port and import again")
	}
	passwords := c.passwordFile(l, !byCertificate)
	rights := c.file(l, "acl_file", func(path string) error { return c.checkACL(l, path) })
	if rights != "" && s["check_retain_source"].isTrue() {
		l.fail(s["check_retain_source"], "Sluice keeps a retained message when its publisher loses the right to write it; remove the line, as Mosquitto does the same without it")
	}
	l.auth = [...]string{
		anonymousRule: settingIf(!byDefault, "allow_anonymous", anonymous),
		textSetting("password_file", passwords),
		textSetting("acl_file", rights),
		settingIf(anonymous && passwords == "" && rights != "", "trust_user_names", true),
	}
}

const byteOrderMark = "\ufeff"

// accountLines returns the lines of a password or ACL file as Mosquitto splits them, with comments
// left empty. It fails where Sluice would read a line as it was meant, and so grant what Mosquitto never did.
func accountLines(path string) ([]string, error) {
	text, err := config.ReadText(path)
	if err != nil {
		return nil, err
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(raw, []byte("\xff\xfe")) || bytes.HasPrefix(raw, []byte("\xfe\xff")) {
		return nil, errors.New("the file is UTF-16, which Mosquitto misreads; save it as UTF-8 with no byte order mark, and check what it then allows")
	}
	if bytes.HasPrefix(raw, []byte(byteOrderMark)) {
		text = append([]byte(byteOrderMark), text...)
	}
	all := strings.Split(string(text), "\n")
	for i, line := range all {
		line = strings.TrimRight(line, blanks)
		unmarked := strings.TrimPrefix(line, byteOrderMark)
		meant := strings.TrimSpace(unmarked)
		switch {
		case strings.Contains(line, "\r"):
			err = errors.New(bareCRAdvice)
		case meant == "" || meant[0] == '#':
			line, err = "", lines.Check(meant)
		case unmarked != line:
			err = errors.New("it starts with a byte order mark, which Mosquitto takes for part of a word; save the file as UTF-8 without one, and check what it then allows")
		default:
			err = lines.Check(line)
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		all[i] = line
	}
	return all, nil
}

func oddSpaceError(path string, number int) error {
	return fmt.Errorf("%s:%d: Mosquitto takes a tab or a no-break space here for part of a word; use plain spaces, and check what the line then allows", path, number)
}

// passwordFile returns the path for password_file. Mosquitto passes over a line that it cannot
// use and Sluice refuses the file, so a file with such lines is copied without them.
func (c *conf) passwordFile(l *listener, used bool) string {
	var file passwordLines
	path := c.file(l, "password_file", func(path string) (err error) {
		file, err = readPasswords(path)
		return err
	})
	at := l.settings["password_file"]
	if file.changed {
		var text strings.Builder
		for _, name := range slices.Sorted(maps.Keys(file.hashes)) {
			text.WriteString(name + ":" + file.hashes[name] + "\n")
		}
		original := path
		path = c.addFile(l, File{Name: "mosquitto-passwd", Text: text.String(), Secret: true})
		c.note(at, fmt.Sprintf("Sluice cannot use all the lines of %s, so it has the others in %s, beside the config; change accounts there", original, path))
	}
	if !used {
		return path
	}
	l.accounts = slices.Sorted(maps.Keys(file.hashes))
	for why, names := range file.lost {
		l.differ(at, fmt.Sprintf("Devices with %s cannot log in, as %s. Set the same password again, in the config's folder, with: sluice passwd %s NAME",
			listOf("the account", quoteAll(names)), why, path))
	}
	return path
}

// passwordLines are what Sluice can use of a password file.
type passwordLines struct {
	hashes map[string]string
	// lost has the other accounts, by cause.
	lost    map[string][]string
	changed bool
}

func readPasswords(path string) (passwordLines, error) {
	all, err := accountLines(path)
	if err != nil {
		return passwordLines{}, err
	}
	p := passwordLines{hashes: map[string]string{}, lost: map[string][]string{}}
	causes := map[string]string{}
	for i, line := range all {
		name, rest, isEntry := strings.Cut(line, ":")
		hash, _, more := strings.Cut(rest, ":")
		name, hash = strings.Trim(name, blanks), strings.Trim(hash, blanks)
		_, unusable := passwd.Parse(name+":"+hash, lines.Unchecked)
		earlier, twice := p.hashes[name]
		p.changed = p.changed || line != "" && (unusable != nil || more || twice)
		switch {
		case !isEntry || name == "":
		case name != strings.TrimSpace(name) || hash != strings.TrimSpace(hash):
			return passwordLines{}, oddSpaceError(path, i+1)
		case twice && hash != earlier:
			causes[name] = "the password file has two different lines for the name"
		case strings.HasPrefix(hash, "$argon2"):
			causes[name] = "Sluice cannot check an argon2id hash, which takes more memory than a gateway can spare"
		case unusable != nil:
			causes[name] = "the password in the file is plain text or a damaged hash"
		default:
			p.hashes[name] = hash
		}
	}
	for _, name := range slices.Sorted(maps.Keys(causes)) {
		delete(p.hashes, name)
		p.lost[causes[name]] = append(p.lost[causes[name]], name)
	}
	return p, nil
}

// checkACL fails on a file that the brokers split into different words, and lists what they do differently with the same lines.
func (c *conf) checkACL(l *listener, path string) error {
	all, err := accountLines(path)
	if err != nil {
		return err
	}
	for i, line := range all {
		if !splitsAlike(line) {
			return oddSpaceError(path, i+1)
		}
	}
	rights, err := acl.Parse(strings.Join(all, "\n"), lines.Unchecked)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	at := l.settings["acl_file"]
	if patterns := rights.PartialPatterns(); len(patterns) > 0 && c.is21 {
		return fmt.Errorf("%s: Mosquitto 2.1 fills in %%u and %%c only as a whole level, so Sluice would grant more by %s; correct or remove that", path, listOf("the pattern", quoteAll(patterns)))
	} else if len(patterns) > 0 {
		c.note(at, "as in Mosquitto 2.0, and unlike in 2.1, %u and %c are filled in within a level, in "+listOf("the pattern", quoteAll(patterns)))
	}
	for filter, accounts := range rights.Overruled() {
		who := listOf("the account", quoteAll(accounts))
		l.differ(at, fmt.Sprintf("The line 'pattern deny %s' now holds for %s too, whose own topic lines overrode it in Mosquitto. "+
			"To keep their rights, make it a 'topic deny' line under each other user", filter, strings.Replace(who, "''", "'' (anonymous clients)", 1)))
	}
	if denied := rights.Denied(); len(denied) > 0 {
		l.differ(at, "A device that subscribes to nothing but what it is denied, by the deny lines for "+listOf("the filter", quoteAll(denied))+
			", has that subscription refused. Mosquitto granted it and sent nothing; wider filters work as before")
	}
	l.differ(at, "An MQTT 3 device that publishes at QoS 1 or 2 to a Topic that the ACL forbids is disconnected, where Mosquitto "+
		"acknowledged the message and dropped it. If it sends that message again, as a bridge does, its later ones never get through. "+
		"With log_type debug, Mosquitto logs each as 'Denied PUBLISH'. To keep Mosquitto's way, set drop_forbidden = true under [mqtt]")
	return nil
}

// splitsAlike reports whether an ACL line has the same words for Mosquitto, to which only a plain space ends a word.
func splitsAlike(line string) bool {
	keyword, rest, _ := strings.Cut(strings.TrimLeft(line, " "), " ")
	words := []string{keyword}
	if keyword != "user" {
		var access string
		access, rest, _ = strings.Cut(strings.TrimLeft(rest, " "), " ")
		words = append(words, access)
	}
	rest = strings.Trim(rest, blanks)
	hasSpace := func(word string) bool { return word != strings.Join(strings.Fields(word), "") }
	return !slices.ContainsFunc(words, hasSpace) && rest == strings.TrimSpace(rest)
}
