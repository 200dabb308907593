package config

import (
	"time"

	"github.com/sluice-mq/sluice/router/topic"
)

// Limits is [limits].
type Limits struct {
	MaxTopicLength int  `toml:"max_topic_length" default:"4096" min:"1" max:"65535"`
	MaxTopicDepth  int  `toml:"max_topic_depth" default:"201" min:"1" max:"1024"`
	MaxGroups      int  `toml:"max_groups" default:"1000" min:"0" max:"10000" reload:"true"`
	MaxMemory      Size `toml:"max_memory" default:"off" min:"16MiB"`
}

// Topic returns the limits on Topics and filters.
func (l Limits) Topic() topic.Limits {
	return topic.Limits{MaxLength: l.MaxTopicLength, MaxDepth: l.MaxTopicDepth}
}

// Transactions is [transactions]. Each namespace has these allowances to itself.
type Transactions struct {
	MaxOpen       int           `toml:"max_open" default:"1000" min:"0" max:"10000"`
	MaxSize       Size          `toml:"max_size" default:"32MiB" min:"4MiB" max:"1GiB"`
	Timeout       time.Duration `toml:"timeout" default:"1h" min:"1s" max:"365d"`
	CheckInterval time.Duration `toml:"check_interval" default:"30s" min:"100ms" max:"1d"`
}
