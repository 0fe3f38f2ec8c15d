package diagnose

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"time"

	"imgbuild/firstboot/internal/diagnose/logbundle"
	"imgbuild/firstboot/internal/editsreader"
	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/stickreport"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
)

const (
	reportInterval = 3 * time.Second
	// stalledTime is how long a stage may last before it is worth a report in itself.
	stalledTime = 2 * time.Minute
)

// Reports shows the status to a person who stands at the machine.
type Reports struct {
	Node  *identity.Node
	Host  Host
	Board *Board
}

// ShowOnScreen runs until ctx ends. It is apart from WriteToSticks, as a dying stick can hold its writer for minutes.
func (r *Reports) ShowOnScreen(ctx context.Context) {
	for backoff.Sleep(ctx, reportInterval) {
		if current := r.Node.Report.Current(); current.State != status.Starting || current.Diagnosis.Found() {
			r.Node.Report.NoticeUnlessDone(ctx, "status screen", status.ShowScreen(r.Node.Root, r.describe(current)))
		}
	}
}

// WriteToSticks writes each verdict to the sticks that ask for it.
func (r *Reports) WriteToSticks(ctx context.Context) {
	replier := source.Replier{
		Options: source.Options{Root: r.Node.Root, Run: r.Host.Run, Notice: r.Node.Report.Notice},
		Foreign: func(credential *joinfile.Credential) bool {
			return trust.Policy{Pins: r.Board.read().Pins}.Contradicts(credential)
		},
		Say: func(device string) {
			r.Node.Report.Say("Stick: the report is on " + device + ", which may be taken out")
		},
	}
	var stage status.State
	var since time.Time
	for backoff.Sleep(ctx, reportInterval) {
		current := r.Node.Report.Current()
		if current.State != stage {
			stage, since = current.State, time.Now()
		}
		verdict := string(current.Diagnosis.Code)
		if stage == status.Ready || time.Since(since) > stalledTime {
			verdict = cmp.Or(verdict, string(stage))
		}
		replier.Answer(ctx, verdict+editsreader.Verdict(r.Node.Root), func() source.Reply { return r.reply(ctx, current) })
	}
}

func (r *Reports) describe(current status.Status) stickreport.Report {
	report := stickreport.Report{
		Version: stickreport.Version, Time: r.Host.Now().UTC().Truncate(time.Second), Name: current.Name, Role: r.Node.Image.Role,
		Release: fmt.Sprintf("%s %s, Kubernetes %s", r.Node.Image.Name, r.Node.Image.Release, r.Node.Image.Kubernetes),
		Stage:   string(current.State), Message: current.Message, Diagnosis: current.Diagnosis, Edits: status.OneLine(editsreader.Verdict(r.Node.Root)),
	}
	for _, address := range r.Host.OwnAddresses() {
		report.Addresses = append(report.Addresses, address.String())
	}
	return report
}

func (r *Reports) reply(ctx context.Context, current status.Status) source.Reply {
	report, machine := r.describe(current), hardware.ReadID(r.Node.Root)
	facts := machine.Facts()
	report.Serial, report.MACs = facts.Serial, facts.MACs
	text, _ := json.MarshalIndent(report, "", "  ") // The type holds nothing that could fail.
	// Not by name: two machines that claim one name are a fault to report.
	id := sha256.Sum256([]byte(cmp.Or(machine.Key(), fileio.Text(r.Node.Root, "etc/machine-id"))))
	return source.Reply{Folder: fmt.Sprintf("box-%x", id[:5]), Report: append(text, '\n'), Logs: logbundle.Make(ctx, r.Host.Run, current.String(), r.secrets())}
}

// secrets are the secrets that the agent knows by value.
func (r *Reports) secrets() (all [][]byte) {
	for _, token := range r.Board.read().Tokens {
		all = append(all, []byte(token))
	}
	if password := netconf.WiFiPassword(r.Node.Root); password != "" {
		all = append(all, []byte(password))
	}
	for _, text := range source.URLs(r.Node.Root, r.Node.Config.Join.URL, r.Node.Config.Proxy.URL) {
		if address, err := url.Parse(text); err == nil {
			password, _ := address.User.Password()
			all = append(all, []byte(password), []byte(address.RawQuery), []byte(strings.Trim(address.EscapedPath(), "/")))
		}
	}
	return all
}
