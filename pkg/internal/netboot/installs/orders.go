package installs

import (
	"errors"
	"fmt"
	"strings"

	"imgbuild/internal/text/problem"
)

// ErrUnknown is a word that stands for nothing here.
var ErrUnknown = errors.New("no machine that boots from the network answers to it")

// Reinstall has a machine installed anew when it next boots from the network.
func (r *Rollout) Reinstall(name string) error {
	return r.order(func() error {
		entry, listed := r.entries[name]
		if !listed {
			return problem.New(name+" is not in the inventory", "check the name, or add its row")
		}
		if !entry.IsKnownAtBoot() {
			return problem.New("the row of "+name+" has no MAC and no serial number to know its machine by", "add one")
		}
		rec := r.records[name]
		*rec = record{Stage: rec.Stage, Since: rec.Since, Address: rec.Address, Model: rec.Model, Tokens: rec.Tokens, Replace: true}
		r.touch(name)
		r.set(name, Expected, "it is installed anew when it next boots from the network")
		return nil
	})
}

// Approve releases a machine's config to the key with that fingerprint, and returns its name.
func (r *Rollout) Approve(word string) (name string, err error) {
	fold := strings.NewReplacer("-", "", ":", "", " ", "").Replace
	word = strings.ToLower(word)
	err = r.order(func() error {
		for name = range r.entries {
			rec, entry := r.records[name], r.entries[name]
			for fingerprint := range rec.claimants {
				switch {
				case fold(fingerprint) == fold(word):
					rec.Approved = fingerprint
					r.touch(name)
					return nil
				case word == name, word == entry.MAC, strings.EqualFold(word, entry.Serial), len(word) >= 4 && strings.HasPrefix(fold(fingerprint), fold(word)):
					return fmt.Errorf("anyone on the network can claim to be %s, so it takes the whole fingerprint: %s", name, rec.approvalMessage())
				}
			}
		}
		return ErrUnknown
	})
	return name, err
}

// Resume lets the rollout go on in spite of the failures so far, and returns their number.
func (r *Rollout) Resume() (excused int, err error) {
	err = r.order(func() error {
		for name, rec := range r.records {
			if rec.Blamed {
				rec.Blamed, excused = false, excused+1
				r.touch(name)
			}
		}
		return nil
	})
	return excused, err
}

// order returns once a change is stored.
func (r *Rollout) order(change func() error) error {
	r.mutex.Lock()
	err := change()
	r.mutex.Unlock()
	if err != nil {
		return err
	}
	return r.Flush()
}
