// The form that submitted each job, kept so that the job can be changed and submitted again.

import { getJson } from "../api.js";
import { navigateTo } from "../navigation.js";
import { getPageState } from "../page-state.js";
import { copyDatasetRoles, getRoleKey } from "./roles.js";

let jobToResubmit = null;

/** Empty if the job was not submitted from this tab. */
export const getSubmittedForm = (jobId) => getPageState(`job:${jobId}`);

/** Opens the job's form with `role` for `columns`. It submits itself if this tab still has the file. */
export async function resubmitWithRole(job, columns, role) {
  const form = getSubmittedForm(job.id);
  if (form.get("source") !== "file") copyDatasetRoles(await getJson(`datasets/${job.request.dataset}`), form);
  for (const column of columns) form.set(getRoleKey(column), role);
  form.set("needs_upload", true);
  jobToResubmit = job.id;
  navigateTo("/train", { job: job.id });
}

/** Returns true once after `resubmitWithRole`, so that Back or a reload submits nothing. */
export function takeResubmission(jobId) {
  const isPending = jobToResubmit === jobId;
  jobToResubmit = null;
  return isPending;
}
