package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"time"

	"imgbuild/firstboot/internal/backoff"
	"imgbuild/firstboot/internal/diagnose/logbundle"
	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/join/source"
	"imgbuild/firstboot/internal/join/trust"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/stickreport"
)

const (
	tellTicks = 3
	// stalledTicks is how long a stage may last before it is a verdict in itself.
	stalledTicks = 120
)

func (a *agent) describe(current status.Status) stickreport.Report {
	report := stickreport.Report{
		Version: stickreport.Version, Time: a.host.Now().UTC().Truncate(time.Second), Name: current.Name, Role: a.image.Role,
		Release: fmt.Sprintf("%s %s, Kubernetes %s", a.image.Name, a.image.Release, a.image.Kubernetes),
		Stage:   string(current.State), Message: current.Message, Diagnosis: current.Diagnosis,
	}
	for _, address := range a.host.OwnAddresses() {
		report.Addresses = append(report.Addresses, address.String())
	}
	return report
}

// keepScreen is apart from answerSticks, as a dying stick can hold its writer for minutes.
func (a *agent) keepScreen(ctx context.Context) {
	for backoff.Sleep(ctx, tellTicks*a.tick) {
		if current := a.report.Current(); current.State != status.Starting || current.Diagnosis.Found() {
			a.notice(ctx, "status screen", status.ShowScreen(a.root, a.describe(current)))
		}
	}
}

// answerSticks writes each verdict to the sticks that ask for it.
func (a *agent) answerSticks(ctx context.Context) {
	replier := source.Replier{
		Options: source.Options{Root: a.root, Run: a.host.Run, Notice: a.report.Notice, Interval: a.tick},
		Foreign: func(credential *joinfile.Credential) bool {
			return trust.Policy{Pins: a.doctor.read().pins}.Contradicts(credential)
		},
		Say: func(device string) { a.report.Say("Stick: the report is on " + device + ", which may be taken out") },
	}
	var stage status.State
	var since time.Time
	for backoff.Sleep(ctx, tellTicks*a.tick) {
		current := a.report.Current()
		if current.State != stage {
			stage, since = current.State, time.Now()
		}
		verdict := string(current.Diagnosis.Code)
		if stage == status.Ready || time.Since(since) > stalledTicks*a.tick {
			verdict = cmp.Or(verdict, string(stage))
		}
		replier.Answer(ctx, verdict, func() source.Reply { return a.reply(ctx, current) })
	}
}

func (a *agent) reply(ctx context.Context, current status.Status) source.Reply {
	report, machine := a.describe(current), hardware.ReadID(a.root)
	facts := machine.Facts()
	report.Serial, report.MACs = facts.Serial, facts.MACs
	text, _ := json.MarshalIndent(report, "", "  ") // The type holds nothing that could fail.
	// Not by name: two machines that claim one name are a fault to report.
	id := sha256.Sum256([]byte(cmp.Or(machine.Key(), nodefile.Text(a.root, "etc/machine-id"))))
	return source.Reply{Folder: fmt.Sprintf("box-%x", id[:5]), Report: append(text, '\n'), Logs: logbundle.Make(ctx, a.host.Run, current.String(), a.secrets())}
}

// secrets are those that the agent knows by value.
func (a *agent) secrets() (all [][]byte) {
	for _, token := range a.doctor.read().tokens {
		all = append(all, []byte(token))
	}
	for _, text := range source.URLs(a.root, a.config.Join.URL, a.config.Proxy.URL) {
		if address, err := url.Parse(text); err == nil {
			password, _ := address.User.Password()
			all = append(all, []byte(password), []byte(address.RawQuery), []byte(strings.Trim(address.EscapedPath(), "/")))
		}
	}
	return all
}

// tellCluster puts the diagnosis on the Node, and makes an event of each that the cluster has not heard.
func (a *agent) tellCluster(ctx context.Context, node *kubeapi.Node) {
	a.annotate(ctx, node, clusterstate.DiagnosisAnnotation, a.report.Current().Diagnosis.String())
	d := &a.doctor
	d.mutex.Lock()
	unsent := d.unsent
	d.unsent = nil
	d.mutex.Unlock()
	for _, f := range unsent {
		// By its age, since the clock may have been the fault. An event is not worth a second try.
		_ = a.member.client.Warn(ctx, a.state.Name, "Diagnosis", status.OneLine(f.String()), time.Now().Add(-time.Since(f.at)))
	}
}
