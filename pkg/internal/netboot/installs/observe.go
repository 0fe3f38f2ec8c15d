package installs

import (
	"cmp"
	"fmt"
	"strings"

	"imgbuild/pkg/nodeconfig"
)

// Node is what the cluster says about a machine.
type Node struct {
	Ready  bool
	BootID string
	// Message is why it is not Ready.
	Message string
}

// Observe takes all of the cluster's Nodes, or why there is no word of them, and ends the stages
// that have lasted too long. It returns the IDs of the tokens that have served their purpose.
func (r *Rollout) Observe(nodes map[string]Node, apiErr error) (spent []string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.nodes, r.apiError = nodes, ""
	if apiErr != nil {
		r.nodes, r.apiError = nil, plain(apiErr.Error())
	}
	for name, entry := range r.entries {
		rec := r.records[name]
		if node, exists := r.nodes[name]; exists {
			r.follow(entry, rec, node)
		} else if r.nodes != nil && rec.Stage == Ready {
			r.set(name, NotReady, "its Node is gone")
		}
		if rec.Stage == Ready && len(rec.Tokens) > 0 {
			spent, rec.Tokens = append(spent, rec.Tokens...), nil
			r.touch(name)
		}
		r.checkTime(entry, rec)
	}
	return spent
}

func (r *Rollout) follow(entry Entry, rec *record, node Node) {
	switch ordered := rec.Tries > 0; {
	case ordered && node.BootID == rec.FormerBoot, rec.Replace && !rec.Installed && !rec.Live:
		return // That is its former self.
	case ordered && !rec.Live && !rec.Installed:
		// Its report was lost, and its firmware has gone on to the disk.
		rec.Installed = true
	case rec.isUntouched() && !entry.diskless():
		rec.Installed = true // It has come another way.
	case !ordered && (rec.Stage == Booting || rec.Stage == Waiting):
		return
	}
	switch {
	case node.Ready && rec.Stage != Ready:
		rec.Proven, rec.Blamed, rec.Replace, rec.Tries, rec.Ticket = true, false, false, 0, ""
		r.set(entry.Name, Ready, "")
	case !node.Ready && rec.Stage == Failed && strings.HasPrefix(rec.Message, overdue) && node.Message != "":
		r.set(entry.Name, Failed, r.sayOverdue(node.Message)) // Its diagnosis may come late, or change.
	case node.Ready, rec.Stage == Failed:
	case rec.Tries > 0:
		r.set(entry.Name, Joining, node.Message)
	default:
		r.set(entry.Name, NotReady, node.Message)
	}
}

func (r *Rollout) checkTime(entry Entry, rec *record) {
	quiet, timeout := r.now().Sub(rec.heard), r.limits.Timeout
	switch {
	case rec.Stage == Joining && r.nodes == nil && entry.Role == nodeconfig.Worker:
		rec.heard = r.now() // That is not this machine's fault.
	case rec.Stage == Seen && quiet > silence && rec.Message == "":
		r.set(entry.Name, Seen, "it has not run the boot loader: turn Secure Boot off, or for a sealed image put it in setup mode, and check that no firewall stops TFTP")
	case rec.Stage == Waiting && quiet > silence:
		rec.claimants = nil
		r.set(entry.Name, Seen, "it has stopped asking")
	case quiet < timeout:
	case rec.Stage == Booting:
		r.fail(entry.Name, fmt.Sprintf("its kernel has not reported in %s: see its console", timeout))
	case rec.Stage == Installing:
		r.fail(entry.Name, fmt.Sprintf("no word in %s since %q: see its power and its console", timeout, rec.Message))
	case rec.Stage == Joining:
		r.fail(entry.Name, r.sayOverdue(cmp.Or(rec.Message, r.apiError, "it has no Node: see its console, and 'imgbuild nodes list'")))
	}
}

// overdue begins the message of a machine that has failed only by taking too long to join.
const overdue = "not Ready after "

func (r *Rollout) sayOverdue(cause string) string {
	return fmt.Sprintf("%s%s: %s", overdue, r.limits.Timeout, cause)
}
