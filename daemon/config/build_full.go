//go:build !core

package config

const coreBuild = false
