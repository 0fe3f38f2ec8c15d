package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
)

type outcome string

const (
	passed  outcome = "passed"
	failed  outcome = "FAILED"
	skipped outcome = "SKIPPED"
)

// result is one finished run of a test.
type result struct {
	Test    test      `json:"test"`
	Tree    string    `json:"tree"`
	Outcome outcome   `json:"outcome"`
	Seconds int       `json:"seconds"`
	Ended   time.Time `json:"ended"`
}

func (r result) duration() time.Duration { return time.Duration(r.Seconds) * time.Second }

// history is every result on this machine, oldest first.
type history struct {
	path    string
	results []result
}

func loadHistory(path string) (*history, error) {
	h := &history{path: path}
	if err := jsonfile.Read(path, &h.results); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: delete it, and every test runs again", err)
	}
	return h, nil
}

func (h *history) add(r result) error {
	// A run in another clone may have added results meanwhile.
	now, err := loadHistory(h.path)
	if err != nil {
		return err
	}
	h.results = append(now.results, r)
	return fileio.KeepJSON(h.path, h.results, 0o644)
}

// on returns the newest result of a test on a tree. Its outcome is empty if there is none.
func (h *history) on(files tree, t test) result {
	digest := files.digestFor(t)
	return h.newest(func(r result) bool { return r.Test == t && r.Tree == digest })
}

// lastPass returns the newest pass of a test on any tree.
func (h *history) lastPass(t test) result {
	return h.newest(func(r result) bool { return r.Test == t && r.Outcome == passed })
}

func (h *history) newest(matches func(result) bool) result {
	for _, r := range slices.Backward(h.results) {
		if matches(r) {
			return r
		}
	}
	return result{}
}
