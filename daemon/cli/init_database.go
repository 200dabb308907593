package cli

import (
	"fmt"

	"github.com/sluice-mq/sluice/daemon/changeover"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/config/starter"
)

// A databaseImport is init's part in bringing over mosquitto.db. The zero value does nothing.
type databaseImport struct {
	mosquittoDB
	wanted bool
	report *changeover.Report
}

// checkDatabase writes nothing. It raises the limits in the Settings to fit what it finds.
func (c initCommand) checkDatabase(s *starter.Settings) (in databaseImport, err error) {
	if c.MosquittoDB == "off" {
		s.Differences = append(s.Differences, "Retained messages and sessions do not carry over, because of --mosquitto-db off.")
		in.running = findMosquitto(c.FromMosquitto)
		return in, nil
	}
	in.wanted, in.report = true, new(changeover.Report)
	in.mosquittoDB, err = openMosquittoDB(c.FromMosquitto, c.MosquittoDB, *s)
	if err == nil && in.Database != nil {
		err = in.fit(s, c.Config)
	}
	if err != nil {
		in.close()
		return in, fmt.Errorf("%w\nnothing was written; give a sound copy with --mosquitto-db FILE, or go on without retained messages and sessions with --mosquitto-db off", err)
	}
	return in, nil
}

func (in *databaseImport) fit(s *starter.Settings, configFile string) error {
	defaults, err := config.LoadText(configFile, `gateway = { id = "defaults", data_dir = "data" }`)
	if err != nil {
		return err
	}
	if in.report, err = in.Preview(nil); err != nil {
		return fmt.Errorf("%s: %w", in.Path, err)
	}
	var others []changeover.Limit
	for _, l := range in.report.Needs.Beyond(defaults) {
		switch l.Table + "." + l.Key {
		case "mqtt.max_packet_size":
			s.AdmitMessage(l.Value)
		case "mqtt.sessions.max_count":
			s.MaxSessions = max(s.MaxSessions, int(l.Value))
		case "mqtt.sessions.max_subscriptions":
			s.MaxSubscriptions = max(s.MaxSubscriptions, int(l.Value))
		case "mqtt.sessions.max_size":
			s.MaxSessionsSize = max(s.MaxSessionsSize, l.Value)
		case "mqtt.sessions.max_size_each":
			s.MaxSessionSize = max(s.MaxSessionSize, l.Value)
		default:
			others = append(others, l)
		}
	}
	if len(others) > 0 {
		s.Bridges += "\n# These are raised to fit what Mosquitto held.\n" + limitTables(others) + "\n"
	}
	return nil
}

// stage comes once the config file is written.
func (in databaseImport) stage(configFile string) error {
	if !in.isWorthStaging() {
		return nil
	}
	dir, err := config.DataDir(configFile)
	if err == nil {
		err = in.Stage(dir)
	}
	if err != nil {
		return fmt.Errorf("%w\nnothing was written; mend that, or give another --data-dir", err)
	}
	return nil
}

// describe prints what carries over, and adds the rest to the Differences.
func (in databaseImport) describe(p Process, s *starter.Settings, loaded *config.Config) {
	if !in.wanted {
		return
	}
	// A config that does not load yet leaves the report that holds for any.
	if loaded != nil && in.Database != nil {
		if exact, err := in.Preview(loaded); err == nil {
			in.report = exact
		}
	}
	p.reportImport(in.mosquittoDB, in.report, loaded)
	s.Differences = append(append(s.Differences, in.warnings()...), omissions(in.report)...)
}
