package operator

import (
	"encoding/json"
	"net/http"

	"github.com/fleetpack/fleetpack/provisioning"
)

// StatusPath is where [Options.ServeStatus] serves [Operator.Status] as JSON, on the manager's metrics
// server and behind its filter. A replica that has run no round answers 503.
const StatusPath = "/fleetpack/status"

// Status is [provisioning.Provisioner.Status], and waits for no round. Its Time is zero on
// a replica that is not the leader. Under [Add], its lower bound is renewed each minute.
func (o *Operator) Status() provisioning.Status { return o.provisioner.Status() }

func (o *Operator) serveStatus(w http.ResponseWriter, _ *http.Request) {
	status := o.Status()
	if status.Time.IsZero() {
		http.Error(w, "this replica has run no round: it is starting, or is not the leader", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(status) // It fails only when the reader has gone.
}
