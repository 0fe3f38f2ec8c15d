package admin

import (
	"cmp"
	"context"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/text/problem"
)

// RecoveryCode returns the recovery code of a sealed node. The directory's copy serves while the API does not.
func (a Access) RecoveryCode(ctx context.Context, name string) (string, error) {
	c, apiErr := a.quickListing(ctx)
	a.keepRecoveryCodes(c)
	known, err := a.directory.Sealing().RecoveryCodes()
	if err := cmp.Or(err, a.checkNotRevoked(name, c.ledger)); err != nil {
		return "", err
	}
	const useCode = "give the recovery code on the machine's screen in place of its name"
	code := cmp.Or(c.recoveryCodes()[name], known[name])
	switch {
	case code != "":
		return code, nil
	case apiErr != nil:
		return "", problem.Errorf("the directory has no recovery code of %s, and the cluster does not answer", name).WithRemedy(useCode)
	case c.holds(name):
		return "", problem.Errorf("%s has reported no recovery code", name).WithRemedy("if it is sealed, %s", useCode)
	}
	return "", c.notHeld(name)
}

// OwnerOfRecoveryCode returns the name that the directory has for a code, or "". It asks no cluster.
func (a Access) OwnerOfRecoveryCode(code string) (string, error) {
	known, err := a.directory.Sealing().RecoveryCodes()
	for name, other := range known {
		if other == code {
			return name, a.checkNotRevoked(name, clusterstate.Revocations{})
		}
	}
	return "", err
}

// checkNotRevoked keeps a thief from getting the key by a call to the help desk.
func (a Access) checkNotRevoked(name string, ledger clusterstate.Revocations) error {
	own, err := a.ownLedger()
	if err == nil && ledger.Merge(own).Holds(clusterstate.Subject{Node: name}) {
		return problem.Errorf("%s is revoked, and the key would open its disk to whoever has it", name).
			WithRemedy("if the machine is back in your hands, run 'imgbuild nodes readmit %s' first", name)
	}
	return err
}

func (c listing) recoveryCodes() map[string]string {
	codes := map[string]string{}
	for name, node := range c.nodes {
		if code, ok := sealing.ParseRecoveryCode(node.Annotations[clusterstate.RecoveryCodeAnnotation]); ok {
			codes[name] = code
		}
	}
	return codes
}

// keepRecoveryCodes copies the Nodes' codes to the directory. Each machine shows its own too, so a failure stops nothing.
func (f *Fleet) keepRecoveryCodes(c listing) {
	codes := c.recoveryCodes()
	if len(codes) == 0 || f.directory == nil {
		return
	}
	if err := f.directory.Sealing().AddRecoveryCodes(codes); err != nil {
		f.say("Cannot keep the nodes' recovery codes in the directory: %v", err)
	}
}
