// Package poolconfig remembers which of its pool's kubelet configs a node runs, and which have
// failed on it.
package poolconfig

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"imgbuild/internal/sys/fileio"
)

// Path is the ledger's file.
const Path = "/var/lib/imgbuild/pool.json"

const (
	version = 1
	// maxTrials is how often a trial may be cut short: the config may be what stops the machine.
	maxTrials = 2
	// maxFailures is how many configs are remembered.
	maxFailures = 32
)

// Ledger never calls a config good before it has proved so. What is on trial is in force
// only in memory, so any restart brings the good one back.
type Ledger struct {
	Version int `json:"version"`
	// Good is the config to run, or "" for none.
	Good string `json:"good,omitempty"`
	// Failures are the configs that have been tried and have not passed, oldest first.
	Failures []Failure `json:"failures,omitempty"`

	root string
}

// Failure is the failure of one config.
type Failure struct {
	Digest string `json:"digest"`
	Trials int    `json:"trials"`
	// Reason is empty if no trial has come to an end.
	Reason string `json:"reason,omitempty"`
}

// Load reads the ledger under root. With an error it still returns an empty one, so that the
// kubelet can run and the config is tried anew.
func Load(root string) (*Ledger, error) {
	stored := Ledger{root: root}
	text, err := os.ReadFile(filepath.Join(root, Path))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = nil
	case err != nil:
	case json.Unmarshal(text, &stored) != nil || stored.Version != version:
		err = fmt.Errorf("%s is damaged or not of format version %d, so the pool's config is tried anew", Path, version)
	default:
		return &stored, nil
	}
	return &Ledger{Version: version, root: root}, err
}

// Objection returns why a config is not to be tried, or "".
func (l *Ledger) Objection(config string) string {
	i := l.find(config)
	switch {
	case i < 0:
		return ""
	case l.Failures[i].Reason == "" && l.Failures[i].Trials >= maxTrials:
		return fmt.Sprintf("the machine or its agent stopped in each of %d trials", maxTrials)
	}
	return l.Failures[i].Reason
}

// Begin counts a trial, before the config is put in force.
func (l *Ledger) Begin(config string) error {
	if l.find(config) < 0 {
		l.Failures = append(l.Failures[max(0, len(l.Failures)+1-maxFailures):], Failure{Digest: digest(config)})
	}
	failure := &l.Failures[l.find(config)]
	failure.Trials++
	err := l.save()
	if err != nil {
		failure.Trials-- // No trial follows.
	}
	return err
}

// Pass makes a config the good one.
func (l *Ledger) Pass(config string) error {
	if i := l.find(config); i >= 0 {
		l.Failures = slices.Delete(l.Failures, i, i+1)
	}
	l.Good = config
	return l.save()
}

// Fail ends the trial that Begin has counted.
func (l *Ledger) Fail(config, reason string) error {
	l.Failures[l.find(config)].Reason = reason
	return l.save()
}

func (l *Ledger) find(config string) int {
	wanted := digest(config)
	return slices.IndexFunc(l.Failures, func(f Failure) bool { return f.Digest == wanted })
}

func (l *Ledger) save() error {
	return fileio.KeepJSON(filepath.Join(l.root, Path), l, 0o600)
}

func digest(config string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(config))) }
