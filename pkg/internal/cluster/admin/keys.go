package admin

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/text/problem"
)

// Rotation is what RotateKey has done.
type Rotation struct {
	ID      string   `json:"id"`
	Revoked []string `json:"revoked,omitempty"`
	// StillGood are the earlier keys that go on admitting machines.
	StillGood []string `json:"stillGood,omitempty"`
}

func keyIDs(keys []ed25519.PublicKey) (ids []string) {
	for _, key := range keys {
		ids = append(ids, enrol.KeyID(key))
	}
	return ids
}

// RotateKey makes the key for new worker images, and adds it to the cluster. It pushes no
// other edit of the directory.
func (a Access) RotateKey(ctx context.Context, revokeOld bool) (Rotation, error) {
	c, err := a.mergedListing(ctx)
	if err != nil {
		return Rotation{}, err
	}
	own, err := a.directory.FleetKeys()
	if err != nil {
		return Rotation{}, err
	}
	earlier := slices.DeleteFunc(keyIDs(clusterspec.UniteKeys(c.spec.FleetKeys, own)), func(id string) bool {
		return c.ledger.Holds(clusterstate.Subject{FleetKey: id})
	})
	key, err := a.directory.NewFleetKey()
	if err != nil {
		return Rotation{}, err
	}
	rotation := Rotation{ID: enrol.KeyID(key), StillGood: earlier}
	var steps []string
	if revokeOld {
		for _, id := range earlier {
			steps = append(steps, "'imgbuild cluster revoke-key "+Short(id)+"'")
		}
	}

	add := func(spec *clusterspec.Spec) {
		spec.FleetKeys = clusterspec.UniteKeys(spec.FleetKeys, []ed25519.PublicKey{key})
	}
	if err := a.editSpec(ctx, c.spec, add); err != nil {
		return rotation, problem.Unfinishedf("the directory has the new key %s and the cluster does not (%w): to finish, run %s",
			Short(rotation.ID), err, strings.Join(slices.Insert(steps, 0, "'imgbuild cluster apply'"), ", then "))
	}
	if len(steps) == 0 {
		return rotation, nil
	}
	if err := a.editLedger(ctx, revokingKeys(earlier...)); err != nil {
		return rotation, problem.Unfinishedf("the new key %s is in force, and revoking the old ones failed (%w): to finish, run %s",
			Short(rotation.ID), err, strings.Join(steps, ", then "))
	}
	rotation.Revoked, rotation.StillGood = earlier, nil
	return rotation, nil
}

func revokingKeys(ids ...string) ledgerEdit {
	return func(ledger clusterstate.Revocations) clusterstate.Revocations {
		for _, id := range ids {
			if subject := (clusterstate.Subject{FleetKey: id}); !ledger.Holds(subject) {
				ledger = ledger.With(clusterstate.Revocation{Subject: subject, Time: now()})
			}
		}
		return ledger
	}
}

// RevokeKey ends the fleet key whose ID starts with prefix. Machines that it has admitted stay.
func (a Access) RevokeKey(ctx context.Context, prefix string) (Outcome, error) {
	c, err := a.mergedListing(ctx)
	if err != nil {
		return Outcome{}, err
	}
	keys := c.spec.FleetKeys
	if a.directory != nil {
		own, err := a.directory.FleetKeys()
		if err != nil {
			return Outcome{}, err
		}
		keys = clusterspec.UniteKeys(keys, own)
	}
	ids := keyIDs(keys)
	id, err := chooseKey(ids, prefix)
	if err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Name: id, Changed: !c.ledger.Holds(clusterstate.Subject{FleetKey: id})}
	if admitted := c.admittedByKey(id); len(admitted) > 0 {
		outcome.note("The machines that it has admitted stay: %s. 'imgbuild nodes revoke' shuts one out.", some(admitted))
	}
	if id == lastOf(ids) {
		outcome.note("It is the newest key, which worker images get: run 'imgbuild cluster rotate-key' before you build more.")
	}
	a.noteMissingDirectory(&outcome)
	return outcome, a.editLedger(ctx, revokingKeys(id))
}

func chooseKey(ids []string, prefix string) (string, error) {
	prefix = strings.ToLower(strings.TrimSpace(prefix))
	matches := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !strings.HasPrefix(id, prefix) })
	switch {
	case len(matches) == 0:
		return "", problem.New(fmt.Sprintf("no fleet key has the ID %.100q", prefix), "'imgbuild cluster status' lists them")
	case len(matches) > 1 || len(prefix) < shortestPrefix:
		return "", problem.New(fmt.Sprintf("%q is too little of an ID", prefix), "give more of one of "+list(matches))
	}
	return matches[0], nil
}

func (c listing) admittedByKey(id string) (names []string) {
	for _, machine := range c.workers() {
		if machine.FleetKeyID == id {
			names = append(names, machine.Name)
		}
	}
	return names
}
