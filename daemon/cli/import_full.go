//go:build !core

package cli

const importsMosquitto = true
