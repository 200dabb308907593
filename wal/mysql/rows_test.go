package mysql

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Tables are made only if they are missing, and people query them. So another
// layout needs another format, and a way to alter the tables that exist.
func TestTableLayoutOfFormat1(t *testing.T) {
	const options = ") ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin"
	want := []string{
		"CREATE TABLE IF NOT EXISTS sluice_shards ( shard_id BIGINT NOT NULL PRIMARY KEY, format INT NOT NULL, " +
			"gateway VARCHAR(255) NOT NULL, name VARCHAR(512) NOT NULL, epoch BIGINT UNSIGNED NOT NULL, " +
			"next_offset BIGINT UNSIGNED NOT NULL " + options,
		"CREATE TABLE IF NOT EXISTS sluice_messages ( gateway VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, " +
			"destination VARCHAR(255) NOT NULL, msg_offset BIGINT UNSIGNED NOT NULL, arrived DATETIME(6), " +
			"topic MEDIUMTEXT NOT NULL, msg_key LONGBLOB, payload LONGBLOB NOT NULL, content_type MEDIUMTEXT NOT NULL, " +
			"tags LONGTEXT, headers LONGTEXT, shard_id BIGINT NOT NULL, epoch BIGINT UNSIGNED NOT NULL, " +
			"steady_time BIGINT NOT NULL, head LONGBLOB NOT NULL, crc INT UNSIGNED NOT NULL, " +
			"PRIMARY KEY (shard_id, msg_offset, epoch) " + options,
	}
	var got []string
	for _, statement := range tables {
		got = append(got, strings.Join(strings.Fields(statement), " "))
	}
	if diff := cmp.Diff(want, got); diff != "" || rowsFormat != 1 {
		t.Errorf("the tables of format %d (-want +got):\n%s", rowsFormat, diff)
	}
}

func TestRowChecksumOfFormat1(t *testing.T) {
	if got := checksum(5, 1_700_000_000_000_000, []byte("record")); got != 0x2392211e {
		t.Errorf("the crc is %#x", got)
	}
}
